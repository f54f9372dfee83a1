"""The seven probes. Their ids and questions are Minos.NET's, so that either suite replays the other's fixtures."""

from typing import NamedTuple

from ..minos import Choice, Noul, Question, QuestionSet, Score

STATE = "Help! My payouts have been failing for 3 days."

_NOUL = {"is_urgent": Noul("Does this convey urgency?")}
_CHOICE = {
    "department": Choice(
        "Which team should handle this?",
        {"billing": "Payments, invoicing, refunds", "technical": "Bugs, outages, integrations"},
    )
}
_SCORE = {"frustration": Score("How frustrated is the customer?", ["Calm", "Frustrated", "Very angry"])}
_KEYED: dict[str, Question] = {
    "product": Choice(
        "Which product is this about?", {"pro-plan": "The Pro subscription", "team-plan": "The Team subscription"}
    ),
    "effort": Score("How much effort will this take?", ["Minutes", "Hours", "Days"]),
}
_BEFORE, _AFTER = ("S1", "S2", "S3", "D1", "D2", "D3", "D4"), ("R1", "R2", "R3")


class Probe(NamedTuple):
    """One request of the suite, and the ids of its checks in report order."""

    id: str
    questions: QuestionSet
    checks: tuple[str, ...] = (*_BEFORE, *_AFTER)


BAD_KEY = Probe("bad-key", QuestionSet(_NOUL), ("E2", "E3"))
"""The probe that is sent with an invalid key."""

PROBES = (
    Probe("noul", QuestionSet(_NOUL)),
    Probe("choice", QuestionSet(_CHOICE)),
    Probe("score", QuestionSet(_SCORE)),
    Probe("mixed", QuestionSet({**_NOUL, **_CHOICE, **_SCORE}), (*_BEFORE, "M1", *_AFTER)),
    Probe("keyed", QuestionSet(_KEYED)),
    Probe("invalid", QuestionSet({}), ("E1", "E3")),
    BAD_KEY,
)
"""Every probe, in the order they run."""
