"""Requests and script steps for the tests of retry, fallback and escalation."""

import asyncio
import time

from minos_bridge.minos import Choice, DecisionError, DecisionRequest, Noul, QuestionSet, Score
from minos_bridge.testing import respond

QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is this urgent?"),
        "team": Choice("Which team?", ["billing", "technical"]),
        "mood": Score("How upset?", ["calm", "annoyed", "furious"]),
    }
)
SURE = {"urgent": 1.0, "team": "billing", "mood": 2}
UNSURE = {"urgent": 0.5, "team": "billing", "mood": [0.25, 0.5, 0.25]}
"""Certainties of 0.5, 1 and 0.5."""
BUSY = DecisionError("overloaded", "Busy.", status_code=529)


def request(within=None, **members):
    deadline = None if within is None else time.monotonic() + within
    return DecisionRequest("A ticket.", QUESTIONS, deadline=deadline, **members)


def answering(answers, **members):
    return lambda request: respond(request, answers, **members)


def after(seconds, step=SURE):
    """A step that takes time and pays no heed to the deadline."""

    async def slow(request):
        await asyncio.sleep(seconds)
        return step

    return slow


def foreign(**members):
    """A response to other questions."""
    return respond(DecisionRequest("", {"other": Noul("Other?")}), **members)


def routes(response):
    return [(route.answered_by, route.reason) for route in response.path.routes]


def calls(response):
    return [(call.client_name, call.status, call.error_kind) for call in response.path.calls]
