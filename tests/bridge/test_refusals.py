"""The closed list of what cannot cross: each entry is refused by name, and nothing else is."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge._core import loops
from minos_bridge.minos import Choice, Criterion, DecisionErrorKind, DecisionRequest, Noul, Score
from minos_bridge.testing import (
    Refused,
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
    respond,
)
from minos_bridge.testing import strategies as ms
from minos_bridge.testing import upstream_strategies as us
from tests.support.middleware import UpstreamMiddleware

pytestmark = pytest.mark.timeout(0)

IMAGE = minos.DecisionImage("image/png", b"png")
SCORE = {"s": Score("?", ["low", "mid", "high"])}
UPSTREAM_SCORE = upstream.ScoreDecisionQuestion("s", "?", [upstream.DecisionScoreLevel(id, id) for id in "ab"])


def rules(error):
    assert error.kind is DecisionErrorKind.UNSUPPORTED
    assert error.message == error.failures[0].message
    return [(failure.rule, failure.question_key) for failure in error.failures]


async def test_an_empty_set_is_a_validation_error():
    client = ScriptedUpstreamClient()
    error = await OverUpstream(client).evaluate(DecisionRequest("s", {}, images=[IMAGE]))
    assert error == minos.DecisionError(DecisionErrorKind.VALIDATION, "The request has no questions.")
    assert client.calls == []


@pytest.mark.parametrize(
    ("key", "question", "rule"),
    [
        (" ", Noul("?"), "MIN207"),
        ("q", Choice("?", {"\u3000": "wide space"}), "MIN207"),
        ("q", Choice("?", ["a", "\t"]), "MIN207"),
        ("q", Noul("?", when_true=""), "MIN208"),
        ("q", Noul("?", when_false=" \n"), "MIN208"),
        ("q", Choice("?", {"a": ""}), "MIN208"),
        ("q", Score("?", ["low", "\xa0"]), "MIN208"),
        ("q", Noul(""), "MIN209"),
        ("q", Noul(" ", when_true="yes"), "MIN209"),
        ("q", Score("?", ["only"]), "MIN210"),
    ],
)
async def test_a_question_that_upstream_cannot_hold_is_refused_by_any_client(key, question, rule):
    inner = ScriptedClient()
    for client in (ScriptedUpstreamClient(), OverMinos(inner)):
        error = await OverUpstream(client).evaluate(DecisionRequest("s", {"fine": Noul("?"), key: question}))
        assert rules(error) == [(rule, key)]
        assert repr(key) in error.message
    assert inner.requests == []


async def test_what_only_python_counts_as_white_space_crosses():
    request = DecisionRequest("s", {"\x1c": Choice("", {"\x1f": "\x1d"})})
    assert (await check_minos_round_trip(ScriptedClient(), request))["\x1c"].choice == "\x1f"


async def test_every_failure_is_listed_in_order():
    kinds = [upstream.DecisionKind.BINARY]
    client = ScriptedUpstreamClient(metadata=upstream.DecisionClientMetadata("acme", supported_kinds=kinds))
    questions = {"n": Noul("", when_true=" "), " ": Score("?", [Criterion(" ", ["example"])])}
    error = await OverUpstream(client).evaluate(DecisionRequest("s", questions, images=[IMAGE]))
    assert rules(error) == [
        ("MIN201", " "),
        ("MIN206", None),
        ("MIN208", "n"),
        ("MIN209", "n"),
        *((rule, " ") for rule in ("MIN205", "MIN207", "MIN208", "MIN210")),
    ]
    assert all(failure.message.startswith("acme ") for failure in error.failures)
    assert client.calls == []


async def test_a_set_that_has_crossed_is_still_refused_with_images():
    client = OverUpstream(ScriptedUpstreamClient())
    request = DecisionRequest("s", SCORE)
    assert isinstance(await client.evaluate(request), minos.DecisionResponse)
    assert rules(await client.evaluate(request.replace(images=[IMAGE]))) == [("MIN206", None)]


@pytest.mark.parametrize(
    ("members", "key", "rule"),
    [
        ({"images": [IMAGE]}, "minos.images", "MIN206"),
        ({"questions": {"c": Choice("?", {"a": Criterion("A", examples=["x"])})}}, "minos.examples", "MIN205"),
        ({"questions": {"c": Choice("?", {"a": Criterion("A", not_for=["x"])})}}, "minos.notFor", "MIN205"),
    ],
)
async def test_an_extra_that_changes_the_answer_must_be_confirmed(members, key, rule):
    request = DecisionRequest("s", SCORE).replace(**members)

    def lose_it(options):
        del options.additional_properties[key]
        return options

    for edit in (lose_it, lambda options: None):
        error = await OverUpstream(UpstreamMiddleware(OverMinos(ScriptedClient()), options=edit)).evaluate(request)
        assert rules(error) == [(rule, None)]
        assert key in error.message


@pytest.mark.parametrize(("state", "named"), [(1, "int"), (0.5, "float"), (True, "bool"), (None, "None")])
async def test_a_scalar_state_is_refused_before_sending(state, named):
    inner = ScriptedClient()
    with pytest.raises(upstream.DecisionClientException, match=f"The state must be .* not {named}") as raised:
        await OverMinos(inner).get_response(upstream.DecisionRequest(state, [UPSTREAM_SCORE]))
    assert raised.value.is_transient is False
    assert raised.value.__cause__.error.kind is DecisionErrorKind.UNSUPPORTED
    assert inner.requests == []


@pytest.mark.parametrize(
    ("expected", "probabilities", "named"),
    [(1.0, [0.2, 0.2, 0.2], "sum to 1"), (1.4, [0.1, 0.6, 0.3], "does not agree"), (2.01, [0, 0, 1], "first level")],
)
async def test_numbers_outside_upstreams_tolerance_are_refused(expected, probabilities, named):
    client = ScriptedClient({"s": minos.ScoreAnswer(expected, probabilities, 0.5)})
    with pytest.raises(Refused, match=f"Question 's': .*{named}") as raised:
        await check_minos_round_trip(client, DecisionRequest("s", SCORE), depth=3)
    assert (raised.value.error.kind, raised.value.was_sent) == (DecisionErrorKind.INVALID_RESPONSE, True)


@pytest.mark.parametrize("cost", [-0.25, math.nan, math.inf])
async def test_a_cost_that_is_no_amount_is_refused_without_its_value(cost):
    client = ScriptedClient(lambda request: respond(request, usage=minos.DecisionUsage(cost=cost)))
    with pytest.raises(upstream.DecisionProtocolException) as raised:
        await OverMinos(client).ask("s", [UPSTREAM_SCORE])
    assert str(raised.value) == "The cost is negative or not a finite number."
    assert raised.value.__cause__.error.kind is DecisionErrorKind.INVALID_RESPONSE


ROUTE = {"key": "s", "answeredBy": "a", "reason": "confident", "primaryCertainty": 1}
CALL = {"clientName": "a", "isCached": False, "status": "answered"}
MALFORMED = {
    "answer": {
        "minos.chosenLevel": [None, -1, 2, 1.0, True, "1"],
        "minos.confidence": [None, -0.1, 1.1, math.nan, True, "0.5", 10**400],
        "minos.assumedConfidence": [None, 2, "0.5"],
        "minos.probabilitySource": [None, "Model", "secret", 0, []],
        "minos.extensions": [None, [], {1: 2}],
    },
    "response": {
        "minos.upstreamProvider": [None, 1],
        "minos.cost": [None, -1, math.inf, math.nan, True, "1"],
        "minos.isCached": [None, 0, "true"],
        "minos.extensions": ["secret"],
        "minos.path": [
            None,
            {},
            {"routes": [ROUTE], "calls": []},
            {"routes": [{**ROUTE, "key": "other"}], "calls": [CALL]},
            {"routes": [{**ROUTE, "reason": "secret"}], "calls": [CALL]},
            {"routes": [ROUTE], "calls": [{**CALL, "isCached": 0}]},
        ],
    },
    "options": {
        "minos.jsonContent": [None, [], {"s": "instructions"}],
        "minos.jsonCriteria": [{"s": [1]}],
        "minos.undescribed": [True],
        "minos.examples": [{"s": ["secret"]}, {"s": {"a": "secret"}}],
        "minos.notFor": [{"s": {"a": [None]}}],
        "minos.images": [None, "secret", ["https://secret"], ["data:image/png;base64,?"]],
        "minos.retryAttempt": [None, -1, 1.0, True],
        "minos.deadline": [None, "1", math.nan],
        "minos.extensions": [None, 1],
    },
}


def malformed(*places):
    return [(place, key, bad) for place in places for key, values in MALFORMED[place].items() for bad in values]


@pytest.mark.parametrize(("place", "key", "bad"), malformed("answer", "response"))
async def test_a_malformed_key_on_a_response_is_refused_by_name(place, key, bad):
    def reply(request, options):
        on = {place: {key: bad}}
        answer = upstream.ScoreDecisionAnswer("s", 1, {"0": 0, "1": 1}, additional_properties=on.get("answer"))
        return upstream.DecisionResponse(request, [answer], additional_properties=on.get("response"))

    request = DecisionRequest("s", {"s": Score("?", ["a", "b"])})
    error = await OverUpstream(ScriptedUpstreamClient(reply)).evaluate(request)
    assert error.kind is DecisionErrorKind.INVALID_RESPONSE
    assert error.message.endswith(f"The property {key!r} is malformed.")


@pytest.mark.parametrize(("place", "key", "bad"), malformed("options"))
async def test_a_malformed_key_in_the_options_is_refused_by_name(place, key, bad):
    inner = ScriptedClient()
    with pytest.raises(upstream.DecisionClientException) as raised:
        await OverMinos(inner).ask("s", [UPSTREAM_SCORE], upstream.DecisionOptions(None, {key: bad}))
    assert str(raised.value) == f"The property {key!r} is malformed."
    assert inner.requests == []


@pytest.mark.parametrize("other", [{"state": "other"}, {"questions": [upstream.BinaryDecisionQuestion("q", "Other?")]}])
async def test_an_upstream_response_to_another_request_is_refused(other):
    def reply(request, options):
        return upstream.DecisionResponse(request.replace(**other), [upstream.BinaryDecisionAnswer("q", 1)])

    error = await OverUpstream(ScriptedUpstreamClient(reply)).evaluate(DecisionRequest("s", {"q": Noul("?")}))
    assert (error.kind, "another request" in error.message) == (DecisionErrorKind.INVALID_RESPONSE, True)


@pytest.mark.parametrize("other", [{"q": Noul("Other?")}, {"Q": Noul("?")}, {}])
async def test_a_minos_response_to_other_questions_is_refused(other):
    client = ScriptedClient(respond(DecisionRequest("s", other)))
    with pytest.raises(upstream.DecisionProtocolException, match="other questions"):
        await OverMinos(client).ask("s", [upstream.BinaryDecisionQuestion("q", "?")])


async def test_no_response_at_all_is_refused():
    error = await OverUpstream(ScriptedUpstreamClient(lambda *call: None)).evaluate(DecisionRequest("s", SCORE))
    assert error.kind is DecisionErrorKind.INVALID_RESPONSE
    with pytest.raises(upstream.DecisionProtocolException, match="no DecisionResponse"):
        await OverMinos(ScriptedClient(lambda request: None)).ask("s", [UPSTREAM_SCORE])


async def test_a_minos_client_that_raises_is_reported_as_http():
    bug = ZeroDivisionError("a bug")
    error = await OverUpstream(OverMinos(ScriptedClient(bug))).evaluate(DecisionRequest("s", SCORE))
    assert (error.kind, error.status_code, error.message, error.exception) == ("http", None, "a bug", bug)


def blank(content):
    return isinstance(content, str) and not content.strip(
        " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + SPACES
    )


SPACES = "".join(map(chr, range(0x2000, 0x200B)))


def is_on_the_list(key, question):
    if isinstance(question, Noul):
        sides = [question.when_true, question.when_false]
        return any(map(blank, [key, *sides])) or (blank(question.instructions) and None in sides)
    if isinstance(question, Choice):
        return any(map(blank, [key, *question.options, *(c.description for c in question.options.values() if c)]))
    return len(question.levels) == 1 or any(map(blank, [key, *(level.description for level in question.levels)]))


def fails_upstreams_checks(answer):
    two = upstream.DecisionPrecision.TWO_DECIMAL_PLACES
    try:
        if isinstance(answer, minos.ChoiceAnswer):
            upstream.ChoiceDecisionAnswer("q", answer.choice, dict(answer.probabilities), two)
        elif isinstance(answer, minos.ScoreAnswer):
            upstream.ScoreDecisionAnswer(
                "q", answer.expected, {str(i): p for i, p in enumerate(answer.probabilities)}, two
            )
    except upstream.DecisionProtocolException:
        return True
    return False


def refusal(check):
    try:
        loops.run(check)
    except Refused as refused:
        return "after" if refused.was_sent else "before"
    return None


@pytest.mark.slow
@given(st.one_of(ms.requests(), ms.requests(crossable=False)), ms.optional(ms.capabilities(crossable=False)), st.data())
def test_a_minos_call_is_refused_exactly_when_it_is_on_the_list(request, capabilities, data):
    questions = request.questions
    response = data.draw(ms.responses(questions, crossable=False))
    kinds = capabilities.question_kinds if capabilities else set(minos.QuestionKind)
    cost = response.usage.cost if response.usage and response.usage.cost is not None else 0
    expected = None
    if not questions or any(q.kind not in kinds or is_on_the_list(key, q) for key, q in questions.items()):
        expected = "before"
    elif not 0 <= cost < math.inf or any(map(fails_upstreams_checks, response.answers.values())):
        expected = "after"
    client = ScriptedClient(response, capabilities=capabilities)
    assert refusal(check_minos_round_trip(client, request, depth=data.draw(st.integers(1, 3)))) == expected


@pytest.mark.slow
@given(us.requests(crossable=False), us.metadata(crossable=False), st.data())
def test_an_upstream_call_is_refused_exactly_when_it_is_on_the_list(request, metadata, data):
    kinds = set(upstream.DecisionKind) if metadata.supported_kinds is None else set(metadata.supported_kinds)
    crosses = isinstance(request.state, str | dict | list) and {q.kind for q in request.questions} <= kinds
    client = ScriptedUpstreamClient(data.draw(us.responses(request)), metadata=metadata)
    check = check_upstream_round_trip(client, request, depth=data.draw(st.integers(1, 3)))
    assert refusal(check) == (None if crosses else "before")
