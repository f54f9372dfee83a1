"""One call on each side that needs every extension key."""

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge.minos import Choice, Criterion, Noul, Score
from minos_bridge.testing import ScriptedClient
from tests.support.middleware import UpstreamMiddleware

MINOS_REQUEST = minos.DecisionRequest(
    {"ticket": 7},
    {
        "n": Noul({"ask": "Urgent?"}),
        "c": Choice("Team?", {"a": None, "b": {"json": True}, "c": Criterion("C", ["like this"], ["not this"])}),
        "s": Score("Mood?", ["calm", "angry"]),
    },
    images=[minos.DecisionImage("image/gif", b"gif")],
    retry_attempt=2,
    deadline=1e9,
    extensions={"tenant": "t"},
)
MINOS_RESPONSE = minos.DecisionResponse(
    MINOS_REQUEST.questions,
    {
        "n": minos.NoulAnswer(0.9, source="logprobs"),
        "c": minos.ChoiceAnswer("a", {"a": 0.5, "b": 0.3, "c": 0.2}, 0.2, confidence_assumed=True),
        "s": minos.ScoreAnswer(0.25, [0.75, 0.25], 0.5, level=1),
    },
    usage=minos.DecisionUsage(3, 4, 0.01),
    upstream_provider="host",
    is_cached=True,
    path=minos.DecisionPath(
        [minos.QuestionRoute(key, "a", "confident", 0.9) for key in "ncs"], [minos.DecisionCall("a", "answered")]
    ),
)
UPSTREAM_REQUEST = upstream.DecisionRequest(
    "state", [upstream.ScoreDecisionQuestion("s", "?", [upstream.DecisionScoreLevel(id, id) for id in ("lo", "hi")])]
)
UPSTREAM_OPTIONS = upstream.DecisionOptions("model", {"temperature": 0}, repr)
UPSTREAM_RESPONSE = upstream.DecisionResponse(
    UPSTREAM_REQUEST,
    [upstream.ScoreDecisionAnswer("s", None, {"lo": 0.25, "hi": 0.75})],
    upstream.DecisionProvenance("acme"),
    upstream.UsageDetails(1, 2, 9),
)


def shown_upstream():
    """The options and the response that upstream middleware sees of the Minos call."""
    seen = []

    def note(value):
        seen.append(value)
        return value

    spy = UpstreamMiddleware(OverMinos(ScriptedClient(MINOS_RESPONSE)), options=note, response=note)
    OverUpstream(spy).evaluate_sync(MINOS_REQUEST)
    return seen
