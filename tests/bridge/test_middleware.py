"""A slot always wins: what middleware edits between the adapters is obeyed, and a stash that no longer fits goes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge.minos import Choice, Criterion, DecisionRequest, Noul, Score
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient, respond
from minos_bridge.testing import strategies as ms
from minos_bridge.testing import upstream_strategies as us
from minos_bridge.upstream import DecisionPrecision
from tests.support.middleware import MinosMiddleware, UpstreamMiddleware

pytestmark = pytest.mark.timeout(0)

SCORE = upstream.ScoreDecisionQuestion("s", "?", [upstream.DecisionScoreLevel(id, id) for id in ("lo", "hi")])


@pytest.mark.slow
@given(ms.requests(), ms.contents(), ms.texts(), ms.texts(), st.data())
def test_upstream_edits_reach_the_minos_client_and_its_caller(request, state, model, suffix, data):
    def edit_request(given):
        edited = [question.replace(instructions=f"Edited {suffix}") for question in given.questions]
        return upstream.DecisionRequest(state, edited)

    def edit_options(given):
        given.model_id = model
        return given

    def edit_response(given):
        answers = [a.replace(true_probability=0.25) if hasattr(a, "true_probability") else a for a in given.answers]
        return given.replace(answers=answers, provenance=given.provenance.replace(model_id=model))

    response = data.draw(ms.responses(request.questions))
    inner = ScriptedClient(lambda sent: response.replace(questions=sent.questions))
    middle = UpstreamMiddleware(OverMinos(inner), request=edit_request, options=edit_options, response=edit_response)
    result = OverUpstream(middle).evaluate_sync(request)

    questions = {key: question.replace(instructions=f"Edited {suffix}") for key, question in request.questions.items()}
    assert inner.requests == [request.replace(state=state, model=model, questions=questions)]
    nouls = {key: answer.replace(probability=0.25) for key, answer in response.nouls.items()}
    assert result == response.replace(model=model, answers={**response.answers, **nouls})


@pytest.mark.slow
@given(us.requests(), us.options(), ms.contents(), ms.texts(), st.data())
def test_minos_edits_reach_the_upstream_client_and_its_caller(request, options, state, model, data):
    def edit_result(given):
        nouls = {key: answer.replace(probability=0.25) for key, answer in given.nouls.items()}
        return given.replace(answers={**given.answers, **nouls}, is_cached=True)

    response = data.draw(us.responses(request))
    inner = ScriptedUpstreamClient(lambda sent, _: response.replace(request=sent))
    middle = MinosMiddleware(
        OverUpstream(inner), request=lambda r: r.replace(state=state, model=model), result=edit_result
    )
    result = OverMinos(middle).get_response_sync(request, options)

    edited = options.clone()
    edited.model_id = model
    assert inner.calls == [(request.replace(state=state), edited)]
    assert result == response.replace(
        answers=[a.replace(true_probability=0.25) if hasattr(a, "true_probability") else a for a in response.answers],
        additional_properties={**(response.additional_properties or {}), "minos.isCached": True},
    )


async def received(question, edit):
    """The question that the Minos client gets when upstream middleware has edited it."""
    inner = ScriptedClient(minos.DecisionError("refused", "The question is all that matters here."))
    middle = UpstreamMiddleware(OverMinos(inner), request=lambda r: r.replace(questions=[edit(r.questions[0])]))
    await OverUpstream(middle).evaluate(DecisionRequest("s", {"q": question}))
    return inner.requests[0].questions["q"]


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ('{ "b": 2 }', {"b": 2}),
        ("[1]", [1]),
        ("plain", "plain"),
        ('"quoted"', '"quoted"'),
        ("7", "7"),
        ("[NaN]", "[NaN]"),
    ],
)
async def test_a_json_mark_holds_only_while_the_text_is_an_object_or_array(text, content):
    assert await received(Noul({"a": 1}), lambda q: q.replace(instructions=text)) == Noul(content)


async def test_an_undescribed_mark_holds_only_while_the_text_is_the_key():
    def describe_one(question):
        return question.replace(candidates=[question.candidates[0].replace(description="A"), question.candidates[1]])

    assert await received(Choice("?", ["a", "b"]), describe_one) == Choice("?", {"a": "A", "b": None})


async def test_examples_follow_their_level_when_another_is_removed():
    question = Score("?", [Criterion("low", ["x"]), Criterion("mid", not_for=["y"]), {"high": True}])
    assert await received(question, lambda q: q.replace(levels=q.levels[1:])) == Score("?", question.levels[1:])


async def test_marks_that_the_caller_changes_in_place_are_read_again():
    inner = ScriptedClient()
    client, examples = OverMinos(inner), {"s": {"lo": ["one"]}}
    options = upstream.DecisionOptions(None, {"minos.examples": examples})
    await client.ask("s", [SCORE], options)
    examples["s"]["lo"] = ["two"]
    await client.ask("s", [SCORE], options)
    await client.ask("s", [SCORE])
    assert [request.questions["s"].levels[0].examples for request in inner.requests] == [("one",), ("two",), ()]


async def test_options_that_a_client_changes_do_not_reach_the_next_call():
    def spoil(options):
        options.additional_properties.clear()
        return options

    class Spoiler(UpstreamMiddleware):
        async def get_response(self, request, options=None):
            response = await self.inner.get_response(request, options)
            spoil(options)
            return response

    inner, request = ScriptedClient(), DecisionRequest("s", {"c": Choice("?", ["a"])})
    client = OverUpstream(Spoiler(OverMinos(inner)))
    await client.evaluate(request)
    await client.evaluate(request)
    assert inner.requests == [request, request]


async def test_level_ids_hold_only_while_their_count_matches():
    inner = ScriptedUpstreamClient()
    client = OverUpstream(inner)
    for ids in (["x", "y"], ["x", "y", "z"], ["x", "x"], ["x", " "], "xy", ["p", "q"]):
        await client.ask("s", {"s": Score("?", ["a", "b"])}, extensions={"upstream.levelIds": {"s": ids}})
    assert [request.questions[0].ids for request, _ in inner.calls] == [("x", "y"), *[("0", "1")] * 4, ("p", "q")]


async def edited(answer, **changes):
    """The answer that the upstream caller gets when a Minos stage has edited it."""
    middle = MinosMiddleware(
        OverUpstream(ScriptedUpstreamClient([answer])),
        result=lambda response: response.replace(answers={"s": response["s"].replace(**changes)}),
    )
    return (await OverMinos(middle).ask("s", [SCORE])).answers[0]


async def test_a_precision_that_the_values_no_longer_pass_becomes_two_places():
    exact = upstream.ScoreDecisionAnswer("s", 0.75, {"lo": 0.25, "hi": 0.75})
    assert (await edited(exact, expected=0.5, probabilities=[0.5, 0.5])).precision is DecisionPrecision.HIGH_PRECISION
    assert (await edited(exact, expected=0.76)).precision is DecisionPrecision.TWO_DECIMAL_PLACES


async def test_a_null_score_returns_only_while_expected_is_the_mean():
    null = upstream.ScoreDecisionAnswer("s", None, {"lo": 0.25, "hi": 0.75})
    assert (await edited(null)).score is None
    assert (await edited(null, expected=0.76)).score == 0.76


async def test_an_absent_key_is_written_once_its_value_is_no_longer_the_assumed_one():
    plain = upstream.ScoreDecisionAnswer("s", 0.75, {"lo": 0.25, "hi": 0.75})
    assert (await edited(plain)).additional_properties is None
    assert (await edited(plain, level=0, source="verbalized", confidence=0.1)).additional_properties == {
        "minos.chosenLevel": 0,
        "minos.assumedConfidence": 0.1,
        "minos.probabilitySource": "verbalized",
    }


async def test_the_total_follows_edited_counts_and_a_model_brings_a_provenance():
    def reply(request, options):
        answer = upstream.ScoreDecisionAnswer("s", 1, {"lo": 0, "hi": 1})
        return upstream.DecisionResponse(request, [answer], None, upstream.UsageDetails(10, 2, 15, None, 3))

    middle = MinosMiddleware(
        OverUpstream(ScriptedUpstreamClient(reply)),
        result=lambda response: response.replace(usage=minos.DecisionUsage(20, 4), model="m"),
    )
    response = await OverMinos(middle).ask("s", [SCORE])
    assert response.usage == upstream.UsageDetails(20, 4, 27, None, 3)
    assert response.provenance.model_id == "m"


@pytest.mark.slow
@given(st.dictionaries(st.sampled_from(["upstream.levelIds", "upstream.properties"]), ms.json_values()), st.data())
def test_no_value_under_an_upstream_key_fails_a_call(on_request, data):
    names = ["precision", "nullScore", "absent", "properties", "provenance", "usage"]
    junk = data.draw(st.dictionaries(st.sampled_from([f"upstream.{name}" for name in names]), ms.json_values()))
    answer = minos.ScoreAnswer(1, [0, 1], 1, extensions=junk)
    inner = ScriptedClient(lambda request: respond(request, {"s": answer}, extensions=junk))
    assert OverMinos(inner).get_response_sync(upstream.DecisionRequest("s", [SCORE])).answers[0].expected_score == 1
    client = OverUpstream(ScriptedUpstreamClient({"s": 1}))
    assert client.ask_sync("s", {"s": Score("?", ["a", "b"])}, extensions=on_request)["s"].expected == 1


class Rethrow(UpstreamMiddleware):
    def __init__(self, inner, make):
        super().__init__(inner)
        self.make = make

    async def get_response(self, request, options=None):
        try:
            return await self.inner.get_response(request, options)
        except upstream.DecisionClientException as exception:
            raise self.make() from exception.__cause__


@pytest.mark.parametrize(
    ("make", "kind", "status"),
    [
        (lambda: upstream.DecisionClientException("edited", True), "rateLimited", 429),
        (lambda: upstream.DecisionClientException("edited", False), "http", None),
        (lambda: upstream.DecisionProtocolException("edited"), "invalidResponse", None),
        (lambda: OSError("edited"), "http", None),
    ],
)
async def test_a_carried_error_is_unwrapped_only_while_the_exception_agrees(make, kind, status):
    inner = OverMinos(ScriptedClient(minos.DecisionError("rateLimited", "original", status_code=429)))
    error = await OverUpstream(Rethrow(inner, make)).evaluate(DecisionRequest("s", {"q": Noul("?")}))
    assert (error.kind, error.status_code, error.message) == (kind, status, "edited")


async def test_an_error_that_a_stage_made_anew_is_not_the_old_exception():
    inner = OverUpstream(ScriptedUpstreamClient(KeyError("old")))
    middle = MinosMiddleware(inner, result=lambda error: error.replace(kind="timeout", message="new"))
    with pytest.raises(upstream.DecisionClientException, match=r"^new$") as raised:
        await OverMinos(middle).ask("s", [SCORE])
    assert raised.value.is_transient


def test_edited_metadata_wins_over_what_is_behind_it():
    class Renamed(UpstreamMiddleware):
        def get_service(self, service_type, key=None):
            if service_type is upstream.DecisionClientMetadata:
                return upstream.DecisionClientMetadata("edited", supported_kinds=[upstream.DecisionKind.SCORE])
            return super().get_service(service_type, key)

    inner = ScriptedClient(
        metadata=minos.DecisionClientMetadata("original", "http://localhost", cache_scope="scope"),
        capabilities=minos.DecisionCapabilities(max_questions=3),
    )
    client = OverUpstream(Renamed(OverMinos(inner)))
    assert client.metadata == minos.DecisionClientMetadata("edited", cache_scope="scope")
    assert client.capabilities == minos.DecisionCapabilities(question_kinds=["score"], max_questions=3)


async def test_a_subclass_of_the_adapter_is_checked_as_any_users_client():
    class Rewording(OverUpstream):
        async def evaluate(self, request):
            return await super().evaluate(request.replace(questions={"q": minos.Noul("Another?")}))

    with pytest.raises(minos.DecisionError, match="other questions"):
        await Rewording(OverMinos(ScriptedClient())).ask("state", {"q": minos.Noul("This?")})
