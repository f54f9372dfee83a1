"""What the tests of the cache and of the decision log share."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
import traceback

from minos_bridge.minos import Choice, DecisionRequest, Noul, QuestionSet, Score
from minos_bridge.testing import ScriptedClient, respond

QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is this urgent?"),
        "team": Choice("Which team?", {"billing": "payments", "technical": None}),
        "mood": Score("How upset?", ["calm", "annoyed", "furious"]),
    }
)


def ask(state="state", questions=QUESTIONS, **members):
    return DecisionRequest(state, questions, **members)


def numbered(delay=0.0, **options):
    """A client whose responses have the ids "1", "2" and so on, in the order asked."""

    async def step(request):
        number = len(client.requests)
        if delay:
            await asyncio.sleep(delay)
        return respond(request, id=str(number))

    client = ScriptedClient(step, **options)
    return client


def start_python(source, *arguments, **options):
    """A new interpreter that runs `source`, with this module's names and the stages imported."""
    imports = "import sys\nfrom minos_bridge.stages import *\nfrom tests.support.storage import *\n"
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    command = [sys.executable, "-c", imports + textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True, **options)


def succeeds_in_fork(function):
    """Whether `function` returns in a forked child, in time."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            function()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0
