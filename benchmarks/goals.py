"""The usual three-question call, beside the official SDKs and the floor."""

from collections.abc import Iterator

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge.stages import CachingDecisionClient, DecisionClientBuilder
from minos_bridge.testing import ScriptedUpstreamClient

from . import cases
from .contenders import Bench, asking
from .report import Goal, micro
from .timing import Blocking, Timing

QUESTIONS = cases.triage()
SDKS = ("typesafe-sdk", "openai")


class Instant(minos.DecisionClient):
    """Gives one ready response, so that only what is in front of it is timed."""

    def __init__(self, response: minos.DecisionResponse) -> None:
        self.response = response

    async def evaluate(self, request):
        if self.response.questions is not request.questions:
            self.response = self.response.replace(questions=request.questions)
        return self.response


class InstantUpstream(upstream.DecisionClient):
    """The same for the upstream API."""

    def __init__(self, response: upstream.DecisionResponse) -> None:
        self.response = response

    async def get_response(self, request, options=None):
        # What is timed is the adapter, and not the check of a copy of the request that no real client would make.
        self.response._request = request
        return self.response


def _peers(bench: Bench, latency: float = 0) -> dict:
    return {
        "minos-bridge": asking(bench.client(QUESTIONS, latency=latency), QUESTIONS),
        "typesafe-sdk": bench.typesafe(QUESTIONS, latency=latency),
        "openai": bench.openai(latency),
        "bare aiohttp": bench.floor(latency),
    }


def _less_cpu(measure: str, times: dict[str, Timing], goal: float, ours: str = "minos-bridge") -> Goal:
    best = min((name for name in SDKS if name in times), key=lambda name: times[name].cpu)
    beside = f"{best} {micro(times[best].cpu)}"
    return Goal(measure, micro(times[ours].cpu), beside, times[best].cpu / times[ours].cpu, goal, "x less")


def calls(bench: Bench, chart: dict[str, dict[str, float]]) -> Iterator[Goal]:
    """Whole calls over a socket. `chart` receives the CPU a call of every contender."""
    client, peers = bench.client(QUESTIONS), _peers(bench)
    forms = {"typed": asking(client, cases.Triage), "new set": lambda n: client.ask(cases.ticket(n), cases.triage())}
    alone = bench.timer.compare(peers | forms)
    ours = alone["minos-bridge"].cpu
    yield _less_cpu("CPU a call, async, one at a time", alone, 3.5)
    for name, measure in (("typed", "Typed `ask`"), ("new set", "A new `QuestionSet` on every call")):
        yield Goal(
            measure, micro(alone[name].cpu), f"plain call {micro(ours)}", alone[name].cpu / ours, 1.25, "x", True
        )

    pipeline = DecisionClientBuilder(bench.client(QUESTIONS)).use_logging().use_caching()
    pipeline.use_escalation(bench.client(QUESTIONS)).use_fallback(bench.client(QUESTIONS)).use_retries()
    loaded = bench.timer.compare(peers | {"pipeline": asking(OverUpstream(OverMinos(pipeline.build())), QUESTIONS)}, 64)
    ours, floor = loaded["minos-bridge"].cpu, loaded["bare aiohttp"].cpu
    yield _less_cpu("CPU a call, 64 in flight", loaded, 5.5)
    yield Goal("The same, against the floor", micro(ours), f"bare aiohttp {micro(floor)}", ours / floor, 1.8, "x", True)
    whole = "Through both adapters, logging, cache (a miss), escalation, fallback and retry, 64 in flight"
    yield _less_cpu(whole, loaded, 2.5, "pipeline")
    for title, times in (("One at a time", alone), ("64 in flight", loaded)):
        chart[title] = {name: times[name].cpu for name in peers}

    rates = {name: each.rate for name, each in bench.timer.compare(_peers(bench, 0.05), 256, stretch=5).items()}
    best, ours = max(SDKS, key=rates.get), rates["minos-bridge"]
    beside = f"{best} {rates[best]:,.0f}; bare aiohttp {rates['bare aiohttp']:,.0f}"
    yield Goal("Calls/s at 50 ms latency, 256 in flight", f"{ours:,.0f}", beside, ours / rates[best], 3, "x")

    blocking = {
        "minos-bridge": Blocking(lambda number: client.ask_sync(cases.ticket(number), QUESTIONS)),
        "typesafe-sdk": bench.typesafe_blocking(QUESTIONS),
    }
    yield _less_cpu("CPU a call, blocking", bench.timer.compare(blocking), 2)


def crossings(bench: Bench) -> Iterator[Goal]:
    """One crossing each way, request and response, and a cache hit: each less the same call made directly."""
    response = bench.client(QUESTIONS).ask_sync(cases.ticket(0), QUESTIONS)
    spy = ScriptedUpstreamClient()
    OverUpstream(spy).ask_sync(cases.ticket(0), QUESTIONS)
    questions = list(spy.calls[0][0].questions)

    ours = Instant(response)
    exposed = OverMinos(Instant(response))
    shown = exposed.ask_sync(cases.ticket(0), questions)
    # A provider of the upstream API writes no `minos.` keys.
    answers = [answer.replace(additional_properties=None) for answer in shown.answers]
    theirs = InstantUpstream(shown.replace(answers=answers, additional_properties=None))
    times = bench.timer.compare(
        {
            "sdk": bench.typesafe(QUESTIONS),
            "minos": asking(ours, QUESTIONS),
            "upstream": lambda number: theirs.ask(cases.ticket(number), questions),
            "over minos": lambda number: exposed.ask(cases.ticket(number), questions),
            "over upstream": asking(OverUpstream(theirs), QUESTIONS),
            "hit": asking(CachingDecisionClient(ours), QUESTIONS, lambda number: cases.ticket(number % 100)),
        }
    )
    sdk = times["sdk"].cpu
    for measure, name, direct, goal in (
        ("One crossing, `OverMinos`", "over minos", "upstream", 3),
        ("One crossing, `OverUpstream`", "over upstream", "minos", 3),
        ("A cache hit", "hit", "minos", 2),
    ):
        cost = times[name].cpu - times[direct].cpu
        yield Goal(measure, micro(cost), f"typesafe-sdk call {micro(sdk)}", 100 * cost / sdk, goal, "%", True)
