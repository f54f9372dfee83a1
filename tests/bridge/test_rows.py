"""The rows of mapping_docs, in their order, with a plain client on the far side."""

import asyncio
import math
import time

import pytest

from minos_bridge import MinosDecisionException, OverMinos, OverUpstream, minos, upstream
from minos_bridge.minos import Choice, Criterion, DecisionError, DecisionErrorKind, DecisionRequest, Noul, Score
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient, respond
from minos_bridge.upstream import (
    BinaryDecisionAnswer,
    BinaryDecisionQuestion,
    ChoiceDecisionAnswer,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionClientException,
    DecisionKind,
    DecisionOptions,
    DecisionPrecision,
    DecisionProtocolException,
    DecisionScoreLevel,
    ScoreDecisionAnswer,
    ScoreDecisionQuestion,
)

TWO = DecisionPrecision.TWO_DECIMAL_PLACES
NOUL, CHOICE, SCORE = Noul("?"), Choice("?", {"b": "B", "a": "A"}), Score("?", ["low", "mid", "high"])
BINARY = BinaryDecisionQuestion("q", "?")
CANDIDATES = ChoiceDecisionQuestion("q", "?", [DecisionCandidate("b", "B"), DecisionCandidate("a", "A")])
LEVELS = ScoreDecisionQuestion("q", "?", [DecisionScoreLevel(id, id) for id in ("low", "mid", "high")])
REQUEST = DecisionRequest("state", {"q": NOUL})


async def sent_upstream(question=NOUL, state="state", **members):
    """The request and options that a plain upstream client gets."""
    client = ScriptedUpstreamClient()
    result = await OverUpstream(client).evaluate(DecisionRequest(state, {"q": question}, **members))
    return result if isinstance(result, DecisionError) else client.calls[0]


async def upstream_question(question):
    return (await sent_upstream(question))[0].questions[0]


async def sent_to_minos(question=BINARY, state="state", options=None):
    client = ScriptedClient()
    await OverMinos(client).ask(state, [question], options)
    return client.requests[0]


async def read_by_minos(question=NOUL, answer=None, **members):
    """What a Minos caller gets from a plain upstream client."""

    def reply(request, options):
        return upstream.DecisionResponse(request, [answer or BinaryDecisionAnswer("q", 0.5)], **members)

    return await OverUpstream(ScriptedUpstreamClient(reply)).evaluate(DecisionRequest("state", {"q": question}))


async def shown_upstream(question=BINARY, answer=None, metadata=None, **members):
    """What an upstream caller gets from a plain Minos client."""
    client = ScriptedClient(lambda request: respond(request, {"q": answer}, **members), metadata=metadata)
    return await OverMinos(client).ask("state", [question])


async def raised_upstream(error):
    with pytest.raises((DecisionClientException, DecisionProtocolException)) as raised:
        await OverMinos(ScriptedClient(error)).ask("secret state", [BINARY])
    return raised.value


async def returned_to_minos(exception):
    return await OverUpstream(ScriptedUpstreamClient(exception)).evaluate(REQUEST)


def score(value, probabilities, *rest, **members):
    return ScoreDecisionAnswer("q", value, {str(i): p for i, p in enumerate(probabilities)}, *rest, **members)


def rule(error):
    (failure,) = error.failures
    assert error.kind is DecisionErrorKind.UNSUPPORTED
    return failure.rule


class Offers:
    def get_service(self, service_type, key=None):
        return f"service for {key}" if service_type is str else super().get_service(service_type, key)


class OffersMinos(Offers, ScriptedClient):
    pass


class OffersUpstream(Offers, ScriptedUpstreamClient):
    pass


class TestClient:
    def test_each_adapter_is_a_client_of_the_other_api(self):
        assert isinstance(OverUpstream(ScriptedUpstreamClient()), minos.DecisionClient)
        assert isinstance(OverMinos(ScriptedClient()), upstream.DecisionClient)
        with pytest.raises(TypeError, match=r"must be a minos\.DecisionClient, not ScriptedUpstreamClient"):
            OverMinos(ScriptedUpstreamClient())
        with pytest.raises(TypeError, match=r"must be an upstream\.DecisionClient, not ScriptedClient"):
            OverUpstream(ScriptedClient())

    async def test_any_other_exception_is_returned_as_http(self):
        exception = OSError("disk")
        error = await returned_to_minos(exception)
        assert (error.kind, error.status_code, error.message, error.exception) == ("http", None, "disk", exception)

    async def test_no_request_is_a_type_error(self):
        with pytest.raises(TypeError, match="request"):
            await OverMinos(ScriptedClient()).get_response(None)
        with pytest.raises(TypeError, match="request"):
            await OverUpstream(ScriptedUpstreamClient()).evaluate(None)

    async def test_cancellation_passes_through_both(self):
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def hang(request):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        call = asyncio.create_task(OverUpstream(OverMinos(ScriptedClient(hang))).evaluate(REQUEST))
        await started.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert cancelled.is_set()

    async def test_a_cancellation_that_the_caller_did_not_ask_for_is_http(self):
        error = await returned_to_minos(asyncio.CancelledError())
        assert (error.kind, error.message) == ("http", "CancelledError")

    def test_over_upstream_offers_itself_by_any_base_and_then_asks_inward(self):
        inner = OffersUpstream()
        client = OverUpstream(inner)
        assert client.get_service(minos.DecisionClient) is client.get_service(OverUpstream) is client
        assert client.get_service(OffersUpstream) is inner
        assert client.get_service(str, "k") == "service for k"
        assert client.get_service(OverUpstream, "k") is None

    def test_over_minos_offers_exact_types_and_then_asks_inward(self):
        inner = OffersMinos()
        client = OverMinos(inner)
        assert client.get_service(OverMinos) is client
        assert client.get_service(upstream.DecisionClient) is None
        assert client.get_service(minos.DecisionClient) is client.get_service(ScriptedClient) is inner
        assert client.get_service(str, "k") == "service for k"
        assert client.get_service(upstream.DecisionClientMetadata, "k") is None

    def test_a_required_service_works_over_upstream(self):
        client = OverUpstream(OffersUpstream())
        assert client.get_required_service(str) == "service for None"
        with pytest.raises(LookupError, match="int"):
            client.get_required_service(int)

    async def test_each_adapter_closes_what_it_wraps_once(self):
        class Counts(ScriptedClient):
            closings = 0

            async def aclose(self):
                self.closings += 1

        inner = Counts()
        middle = OverMinos(inner)
        async with OverUpstream(middle) as client:
            await client.aclose()
        assert (inner.closings, middle.closed, client.closed) == (1, True, True)


class TestRequest:
    async def test_questions_keep_their_order_and_case(self):
        client = ScriptedUpstreamClient()
        response = await OverUpstream(client).ask("state", {"z": NOUL, "A": CHOICE, "a": SCORE})
        assert [q.id for q in client.calls[0][0].questions] == [*response.answers] == ["z", "A", "a"]

    @pytest.mark.parametrize("state", ["text", "", '{"looks": "like JSON"}', {"a": [1, True, None]}, []])
    async def test_the_state_crosses_as_it_is(self, state):
        assert (await sent_upstream(state=state))[0].state == state
        assert (await sent_to_minos(state=state)).state == state

    @pytest.mark.parametrize("model", ["m", None])
    async def test_the_model_moves_between_request_and_options(self, model):
        assert (await sent_upstream(model=model))[1] == DecisionOptions(model)
        assert (await sent_to_minos(options=DecisionOptions(model))).model == model

    async def test_images_are_refused(self):
        assert rule(await sent_upstream(images=[minos.DecisionImage("image/png", b"x")])) == "MIN206"

    async def test_a_plain_client_gets_no_attempt_deadline_or_extensions(self):
        _, options = await sent_upstream(
            Choice({}, ["a"]), retry_attempt=2, deadline=time.monotonic() + 9, extensions={"a": 1}
        )
        assert options.additional_properties is None
        request = await sent_to_minos()
        assert (request.retry_attempt, request.deadline, request.extensions) == (0, None, {})

    async def test_provider_options_travel_in_the_extensions(self):
        request = await sent_to_minos(options=DecisionOptions(None, {"Seed": 1}, repr))
        assert request.extensions == {"upstream.properties": {"Seed": 1}, "upstream.rawRepresentationFactory": repr}

    async def test_the_callers_options_are_left_alone(self):
        options = DecisionOptions("m", {"minos.retryAttempt": 1, "seed": 1})
        copy = options.clone()
        await sent_to_minos(options=options)
        assert options == copy


class TestQuestions:
    async def test_kinds_are_renamed(self):
        assert [(await upstream_question(q)).kind for q in (NOUL, CHOICE, SCORE)] == list(DecisionKind)
        kinds = [(await sent_to_minos(q)).questions["q"].kind for q in (BINARY, CANDIDATES, LEVELS)]
        assert kinds == list(minos.QuestionKind)

    async def test_a_noul_with_both_descriptions_needs_no_instructions(self):
        binary = BinaryDecisionQuestion("q", None, "yes", "no")
        assert await upstream_question(Noul("", "yes", "no")) == binary
        assert (await sent_to_minos(binary)).questions["q"] == Noul("", "yes", "no")

    async def test_options_keep_their_order(self):
        assert await upstream_question(CHOICE) == CANDIDATES
        assert (await sent_to_minos(CANDIDATES)).questions["q"] == CHOICE

    async def test_a_score_needs_two_levels(self):
        assert rule(await sent_upstream(Score("?", ["one"]))) == "MIN210"

    async def test_json_instructions_go_as_their_text_and_text_stays_text(self):
        assert (await upstream_question(Noul({"ask": "é?"}))).instructions == '{"ask":"é?"}'
        assert (await sent_to_minos(BinaryDecisionQuestion("q", "[1]"))).questions["q"] == Noul("[1]")

    async def test_json_descriptions_go_as_their_text(self):
        assert await upstream_question(Noul("?", [1], {"no": None})) == BinaryDecisionQuestion(
            "q", "?", "[1]", '{"no":null}'
        )

    async def test_a_blank_option_key_is_refused(self):
        assert rule(await sent_upstream(Choice("?", {" ": "space"}))) == "MIN207"

    async def test_an_undescribed_option_is_described_by_its_key(self):
        question = await upstream_question(Choice("?", {"a": None, "b": {"is": "b"}}))
        assert [each.description for each in question.candidates] == ["a", '{"is":"b"}']
        assert (await sent_to_minos(question)).questions["q"] == Choice("?", {"a": "a", "b": '{"is":"b"}'})

    @pytest.mark.parametrize("criterion", [Criterion("A", examples=["x"]), Criterion("A", not_for=["x"])])
    async def test_examples_and_exclusions_are_refused(self, criterion):
        assert rule(await sent_upstream(Choice("?", {"a": criterion}))) == "MIN205"
        assert rule(await sent_upstream(Score("?", ["low", criterion]))) == "MIN205"

    async def test_levels_go_by_position_and_upstream_ids_come_back_on_the_answer(self):
        assert (await upstream_question(SCORE)).ids == ("0", "1", "2")
        assert (await sent_to_minos(LEVELS)).questions["q"] == SCORE
        answer = (await shown_upstream(LEVELS, 1)).answers[0]
        assert [(p.id, p.value) for p in answer.probabilities] == [("low", 0), ("mid", 1), ("high", 0)]


class TestAnswers:
    async def test_answers_follow_the_questions_by_id_and_kind(self):
        questions = [LEVELS.replace(id="s"), BINARY.replace(id="b"), CANDIDATES.replace(id="c")]
        response = await OverMinos(ScriptedClient()).ask("state", questions)
        assert [(a.question_id, a.kind) for a in response.answers] == [(q.id, q.kind) for q in questions]

    async def test_a_response_is_on_the_callers_own_questions_or_request(self):
        def on_a_copy(request, options):
            return upstream.DecisionResponse(
                upstream.DecisionRequest("state", [BINARY]), [BinaryDecisionAnswer("q", 1)]
            )

        assert (await OverUpstream(ScriptedUpstreamClient(on_a_copy)).evaluate(REQUEST)).questions is REQUEST.questions
        request = upstream.DecisionRequest("state", [BINARY])
        assert (await OverMinos(ScriptedClient()).get_response(request)).request is request

    async def test_the_probability_of_yes_is_copied(self):
        assert (await shown_upstream(BINARY, 0.123456789)).answers[0].true_probability == 0.123456789
        assert (await read_by_minos(NOUL, BinaryDecisionAnswer("q", 0.123456789)))["q"].probability == 0.123456789

    @pytest.mark.parametrize(("probability", "value"), [(0.5, True), (0.49, False)])
    async def test_yes_is_derived(self, probability, value):
        assert (await read_by_minos(NOUL, BinaryDecisionAnswer("q", probability)))["q"].value is value

    async def test_the_choice_need_not_be_the_most_probable(self):
        assert (await read_by_minos(CHOICE, ChoiceDecisionAnswer("q", "a", {"b": 1, "a": 0})))["q"].choice == "a"
        shown = await shown_upstream(CANDIDATES, minos.ChoiceAnswer("a", {"b": 1, "a": 0}, 1))
        assert shown.answers[0].selected_candidate_id == "a"

    async def test_a_rounded_distribution_crosses_unscaled(self):
        shown = await shown_upstream(CANDIDATES, {"b": 0.5, "a": 0.49})
        assert shown.answers[0].distribution == {"b": 0.5, "a": 0.49}
        with pytest.raises(DecisionProtocolException, match="sum to 1"):
            await shown_upstream(CANDIDATES, minos.ChoiceAnswer("b", {"b": 0.5, "a": 0.48}))

    async def test_the_score_is_the_providers_or_else_the_mean(self):
        assert (await read_by_minos(SCORE, score(1.97, [0, 0.02, 0.98], TWO)))["q"].expected == 1.97
        assert (await read_by_minos(SCORE, score(0, [1, 0.005, 0], TWO)))["q"].expected == 0
        assert (await read_by_minos(SCORE, score(None, [0, 0.01, 1], TWO)))["q"].expected == 2.01
        shown = (await shown_upstream(LEVELS, minos.ScoreAnswer(1.97, [0, 0.02, 0.98], 1))).answers[0]
        assert (shown.score, shown.expected_score) == (1.97, 1.98)

    async def test_the_chosen_level_is_read_or_is_the_lowest_most_probable(self):
        assert (await read_by_minos(SCORE, score(None, [0.2, 0.4, 0.4])))["q"].level == 1
        given = score(None, [0.2, 0.4, 0.4], additional_properties={"minos.chosenLevel": 0})
        answer = (await read_by_minos(SCORE, given))["q"]
        assert (answer.level, answer.confidence) == (0, 0.4)

    async def test_the_normalized_score_is_derived(self):
        assert (await read_by_minos(SCORE, score(1.5, [0, 0.5, 0.5])))["q"].normalized == 0.75

    async def test_a_confidence_is_read_or_marked_as_assumed(self):
        plain = ChoiceDecisionAnswer("q", "a", {"b": 0.75, "a": 0.25})
        answer = (await read_by_minos(CHOICE, plain))["q"]
        assert (answer.confidence, answer.confidence_assumed) == (0.25, True)
        answer = (await read_by_minos(CHOICE, plain.replace(additional_properties={"minos.confidence": 1})))["q"]
        assert (answer.confidence, answer.confidence_assumed) == (1, False)
        shown = await shown_upstream(CANDIDATES, minos.ChoiceAnswer("a", {"b": 0.75, "a": 0.25}))
        assert shown.answers[0].additional_properties == {"minos.probabilitySource": "model"}

    @pytest.mark.parametrize("source", ["model", "logprobs", "verbalized"])
    async def test_the_source_is_a_string_and_is_assumed_to_be_the_model(self, source):
        shown = (await shown_upstream(BINARY, minos.NoulAnswer(1, source=source))).answers[0]
        assert type(shown.additional_properties["minos.probabilitySource"]) is str
        assert (await read_by_minos(NOUL, shown)).source == source
        assert (await read_by_minos()).source == "model"

    async def test_over_minos_declares_two_places(self):
        response = await shown_upstream()
        assert response.answers[0].precision is response.provenance.precision is TWO

    async def test_over_minos_writes_the_keys_that_dotnet_writes_in_its_order(self):
        response = await shown_upstream(LEVELS, minos.ScoreAnswer(1, [0, 1, 0], 1))
        written = response.answers[0].additional_properties
        assert [(key, type(item), item) for key, item in written.items()] == [
            ("minos.chosenLevel", int, 1),
            ("minos.confidence", float, 1.0),
            ("minos.probabilitySource", str, "model"),
        ]
        assert response.additional_properties == {"minos.isCached": False}

    async def test_foreign_properties_and_keys_on_the_wrong_kind_are_kept_unread(self):
        foreign = {"trace": 1, "minos.confidence": "not on a binary answer", "Minos.ProbabilitySource": 1}
        response = await read_by_minos(NOUL, BinaryDecisionAnswer("q", 1, additional_properties=foreign))
        assert response["q"].extensions["upstream.properties"] == foreign

    async def test_the_raw_representation_is_the_minos_response(self):
        response = await shown_upstream(BINARY, 0.25)
        assert response.raw_representation["q"] == minos.NoulAnswer(0.25)
        assert response.answers[0].raw_representation is None


class TestErrors:
    @pytest.mark.parametrize("kind", [kind for kind in DecisionErrorKind if kind != "invalidResponse"])
    async def test_an_error_is_a_client_exception_whose_cause_carries_it(self, kind):
        error = DecisionError(kind, "message", status_code=418, retry_after=1, detail={"a": 1}, request_id="r")
        exception = await raised_upstream(error)
        assert (type(exception), str(exception)) == (DecisionClientException, "message")
        assert exception.is_transient is (kind in ("rateLimited", "overloaded", "server", "network", "timeout"))
        assert type(exception.__cause__) is MinosDecisionException
        assert exception.__cause__.error is error

    async def test_status_408_is_transient(self):
        assert (await raised_upstream(DecisionError("http", "", status_code=408))).is_transient

    @pytest.mark.parametrize(("transient", "kind"), [(True, "server"), (False, "http")])
    async def test_a_client_exception_is_server_or_http_with_nothing_more(self, transient, kind):
        assert await returned_to_minos(DecisionClientException("message", transient)) == DecisionError(kind, "message")

    async def test_an_invalid_response_is_a_protocol_exception(self):
        error = DecisionError("invalidResponse", "message", status_code=200, request_id="r")
        exception = await raised_upstream(error)
        assert (type(exception), exception.__cause__.error) == (DecisionProtocolException, error)
        assert await returned_to_minos(DecisionProtocolException("message")) == DecisionError(
            "invalidResponse", "message"
        )

    async def test_a_distribution_that_an_upstream_constructor_refuses_is_an_invalid_response(self):
        error = await returned_to_minos(lambda *call: [ChoiceDecisionAnswer("q", "a", {"a": 0.5})])
        assert (error.kind, "sum to 1" in error.message) == ("invalidResponse", True)

    async def test_the_exception_is_kept_on_each_side(self):
        exception = DecisionClientException()
        assert (await returned_to_minos(exception)).exception is exception
        raised = await raised_upstream(DecisionError("network", "", exception=exception))
        assert raised.__cause__.__cause__ is exception

    async def test_closing_during_a_call_is_disposed_and_a_later_call_raises(self):
        async def close_then_fail(*call):
            await client.aclose()
            raise OSError("socket closed")

        client = OverUpstream(ScriptedUpstreamClient(close_then_fail))
        assert await client.evaluate(REQUEST) == DecisionError.disposed()
        with pytest.raises(RuntimeError, match="OverUpstream is closed"):
            await client.evaluate(REQUEST)
        async with OverMinos(ScriptedClient()) as exposed:
            pass
        with pytest.raises(RuntimeError, match="OverMinos is closed"):
            await exposed.get_response(upstream.DecisionRequest("state", [BINARY]))

    async def test_an_answer_that_arrives_after_closing_stands(self):
        async def close_then_answer(*call):
            await client.aclose()
            return {"q": True}

        client = OverUpstream(ScriptedUpstreamClient(close_then_answer))
        assert (await client.evaluate(REQUEST))["q"].value


class TestMetadata:
    def test_name_address_and_default_model_are_copied(self):
        theirs = upstream.DecisionClientMetadata("acme", "http://localhost/", "m")
        ours = minos.DecisionClientMetadata("acme", "http://localhost/", "m")
        assert OverUpstream(ScriptedUpstreamClient(metadata=theirs)).get_service(minos.DecisionClientMetadata) == ours
        assert OverMinos(ScriptedClient(metadata=ours)).get_service(upstream.DecisionClientMetadata) == theirs

    @pytest.mark.parametrize("metadata", [None, upstream.DecisionClientMetadata()])
    def test_an_unnamed_provider_is_upstream(self, metadata):
        assert OverUpstream(ScriptedUpstreamClient(metadata=metadata)).metadata.provider_name == "upstream"
        assert OverMinos(ScriptedClient()).metadata == upstream.DecisionClientMetadata()

    @pytest.mark.parametrize(
        ("theirs", "ours"), [(None, ["noul", "choice", "score"]), ([2, 0], ["noul", "score"]), ([], [])]
    )
    async def test_kinds_are_reported_and_checked(self, theirs, ours):
        client = OverUpstream(ScriptedUpstreamClient(metadata=upstream.DecisionClientMetadata(supported_kinds=theirs)))
        assert client.get_service(minos.DecisionCapabilities) == minos.DecisionCapabilities(question_kinds=ours)
        result = await client.evaluate(DecisionRequest("state", {"q": CHOICE}))
        assert result["q"].choice == "b" if theirs is None else rule(result) == "MIN201"
        listed = OverMinos(ScriptedClient(capabilities=client.capabilities)).metadata.supported_kinds
        assert listed == tuple(sorted(DecisionKind if theirs is None else theirs))

    async def test_limits_and_model_listing_reach_through_over_minos_only(self):
        class Lists(ScriptedClient):
            async def list_models(self):
                return (minos.ModelInfo("m"),)

        limits = minos.DecisionCapabilities(max_questions=2, supports_model_listing=True)
        exposed = OverMinos(Lists(capabilities=limits))
        assert exposed.get_service(minos.DecisionCapabilities) is limits
        assert await OverUpstream(exposed).list_models() == (minos.ModelInfo("m"),)
        with pytest.raises(DecisionError, match="upstream does not list its models"):
            await OverUpstream(ScriptedUpstreamClient()).list_models()

    async def test_model_and_id_are_the_provenances(self):
        response = await read_by_minos(provenance=upstream.DecisionProvenance("acme", None, "m", "id"))
        assert (response.model, response.id, response.upstream_provider) == ("m", "id", None)

    async def test_the_provenance_names_the_client_and_not_the_routed_host(self):
        metadata = minos.DecisionClientMetadata("router", "http://localhost/")
        response = await shown_upstream(metadata=metadata, model="m", id="id", upstream_provider="host")
        assert response.provenance == upstream.DecisionProvenance("router", "http://localhost/", "m", "id", TWO)
        assert response.additional_properties["minos.upstreamProvider"] == "host"


class TestMinosOnly:
    async def test_the_path_is_a_json_object_in_camel_case_without_nulls(self):
        calls = [
            minos.DecisionCall("a", "failed", error_kind="rateLimited", usage=minos.DecisionUsage(cost=-math.inf)),
            minos.DecisionCall("b", "answered", model="m", usage=minos.DecisionUsage(1, 2, math.nan), is_cached=True),
        ]
        path = minos.DecisionPath([minos.QuestionRoute("q", "b", "fellBack", 0.5)], calls)
        assert (await shown_upstream(path=path)).additional_properties["minos.path"] == {
            "routes": [{"key": "q", "answeredBy": "b", "reason": "fellBack", "primaryCertainty": 0.5}],
            "calls": [
                {"clientName": "a", "isCached": False, "status": "failed", "errorKind": "rateLimited"}
                | {"cost": "-Infinity"},
                {"clientName": "b", "model": "m", "isCached": True, "status": "answered"}
                | {"inputTokens": 1, "outputTokens": 2, "cost": "NaN"},
            ],
        }
        assert (await read_by_minos()).path is None

    async def test_token_counts_are_not_narrowed(self):
        assert (await read_by_minos(usage=upstream.UsageDetails(2**40, -1))).usage == minos.DecisionUsage(2**40, -1)
        assert (await read_by_minos(usage=upstream.UsageDetails(total_token_count=3))).usage is None

    async def test_the_cost_has_a_key_and_no_usage_of_its_own(self):
        response = await shown_upstream(usage=minos.DecisionUsage(cost=0))
        assert (response.usage, response.additional_properties["minos.cost"]) == (None, 0)
        assert (await read_by_minos(additional_properties={"minos.cost": 2})).usage == minos.DecisionUsage(cost=2.0)

    async def test_the_total_is_the_sum_when_both_counts_are_known(self):
        assert (await shown_upstream(usage=minos.DecisionUsage(3, 4))).usage == upstream.UsageDetails(3, 4, 7)
        assert (await shown_upstream(usage=minos.DecisionUsage(3))).usage == upstream.UsageDetails(3)

    async def test_the_cache_flag_has_a_key(self):
        assert (await shown_upstream(is_cached=True)).additional_properties == {"minos.isCached": True}
        assert (await read_by_minos(additional_properties={"minos.isCached": True})).is_cached is True
        assert (await read_by_minos()).is_cached is False
