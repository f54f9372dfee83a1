"""A Minos call through the gateway comes back equal."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minos_bridge._core import loops
from minos_bridge._core.jsons import EncodedJson
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionRequest,
    Noul,
    Score,
    ScoreAnswer,
)
from minos_bridge.minos.content import content_text
from minos_bridge.server import Endpoint
from minos_bridge.testing import ScriptedClient, respond, strategies
from minos_bridge.wires import OpenAIWire, SystemOneWire, VercelWire
from minos_bridge.wires.systemone import IMAGE_FORMS

WIRES = {
    "/v1/systemone": SystemOneWire(image_form="assets"),
    "/api/alpha/decisions": SystemOneWire(image_form="data_urls"),
    "/v1/decisions": OpenAIWire(),
    "/v4/ai/decision-model": VercelWire(),
}
REQUEST = DecisionRequest("Late.", {"a": Noul("Urgent?"), "b": Noul("Rude?")})


def through(path, request, step, wire=None, **options):
    """What the pipeline was asked, what the caller got, and the reply between them."""
    wire, pipeline = wire or WIRES[path], ScriptedClient(step)
    headers = {name.lower(): value for name, value in wire.request_headers(request).items()}
    headers |= {"user-agent": "minos-bridge/1", "ai-model-id": request.model or "default"}
    endpoint = Endpoint(pipeline, models=[] if request.model is None else [request.model], **options)
    sent = wire.encode(request, "default" if request.model is None else request.model)
    reply = loops.run(endpoint.handle("POST", path, headers, sent))
    assert pipeline.requests, reply.body
    return pipeline.requests[0], wire.decode(reply.body, reply.headers, request, reply.status), reply


def as_text(question):
    """The question as far as OpenAI's wire has slots for it."""
    instructions = content_text(question.instructions)
    if isinstance(question, Noul):
        return Noul(instructions)
    if isinstance(question, Score):
        return Score(instructions, [content_text(level.description) for level in question.levels])
    options = {key: each and content_text(each.description) for key, each in question.options.items()}
    return Choice(instructions, options)


@pytest.mark.parametrize("path", WIRES)
@pytest.mark.slow
@settings(max_examples=60)
@given(request=strategies.requests(deadlines=False), data=st.data())
def test_a_call_comes_back_equal(path, request, data):
    # Extensions are the caller's own and reach no provider, and the wires read an empty model name as none.
    request = request.replace(extensions=None, model=request.model or None)
    if path == "/v1/decisions":
        questions = {key: as_text(each) for key, each in request.questions.items()}
        request = request.replace(state=request.encoded_state.text, questions=questions, retry_attempt=0)
    elif path == "/v4/ai/decision-model":
        request = request.replace(retry_attempt=0)
    response = data.draw(strategies.responses(request.questions))
    assert through(path, request, response)[:2] == (request, response)


@pytest.mark.parametrize("path", WIRES)
@pytest.mark.slow
@given(error=strategies.errors())
def test_an_error_comes_back_equal(path, error):
    assert through(path, REQUEST, error, trusted=True)[1] == error
    if error.kind not in ("unauthorized", "network"):
        assert through(path, REQUEST, error)[1] == error


@pytest.mark.parametrize("path", WIRES)
@pytest.mark.parametrize("kind", DecisionErrorKind)
@pytest.mark.parametrize("status", [None, 200, 302, 401, 404, 503])
def test_only_a_failure_that_may_pass_invites_a_retry(path, kind, status):
    error = DecisionError(kind, "No.", status_code=status)
    _, got, reply = through(path, REQUEST, error)
    assert (reply.status >= 500 or reply.status == 429) == (error.is_transient or kind == "disposed")
    assert reply.status not in (401, 403)
    assert (got == error) == (kind not in ("unauthorized", "network"))


@pytest.mark.parametrize("path", WIRES)
def test_a_providers_word_on_the_owners_key_stays_with_the_owner(path, caplog):
    said = "Incorrect API key provided: sk-ab***yz."
    error = DecisionError("unauthorized", said, status_code=401, detail={"error": said}, request_id="r1")
    _, got, reply = through(path, REQUEST, error)
    assert (reply.status, got.kind, got.is_transient, got.request_id) == (424, "http", False, "r1")
    assert b"sk-ab" not in reply.body
    assert "refused the gateway's own credentials" in caplog.text and "sk-ab" not in caplog.text


def test_a_delay_of_any_length_fits_its_headers():
    _, got, reply = through("/v1/systemone", REQUEST, DecisionError("rateLimited", "No.", retry_after=1e308))
    assert (got.retry_after, int(reply.headers["retry-after-ms"])) == (1e308, 1000 * 2**31)


def test_the_owners_account_is_not_named():
    said = "Limit for org-AbCdEf0123456789 at https://me:pw@example.test/accounts/0a1b2c/ai"
    detail = {"error": {"message": said, "code": 429}, "user_id": "user_2x"}
    _, got, reply = through("/v1/systemone", REQUEST, DecisionError("rateLimited", said, detail=detail))
    assert got.message == "Limit for *** at https://***@example.test/accounts/***/ai"
    assert got.detail == {"error": {"message": got.message, "code": 429}}
    assert b"AbCd" not in reply.body


@pytest.mark.parametrize("said", ["No response from http://models.internal/team-7.", "Cannot reach models.internal:80"])
def test_the_address_of_an_unreachable_provider_goes_only_to_the_log(said, caplog):
    error = DecisionError("network", said, detail={"cause": said})
    _, got, reply = through("/v1/systemone", REQUEST, error)
    assert got.kind == "network" and b"internal" not in reply.body and "models.internal" in caplog.text


def test_a_state_keeps_its_own_spelling():
    spelled = '{"n": 1.10, "long": 0.12345678901234567890123, "n": 1e2, "é": "\\u00e9"}'.encode()
    asked, _, _ = through("/v1/systemone", REQUEST.replace(state=EncodedJson.parse(spelled)), {})
    assert asked.encoded_state.data == spelled


@pytest.mark.parametrize("form", [*IMAGE_FORMS, "/v1/decisions", "/v4/ai/decision-model"])
@pytest.mark.parametrize("state", ["Late.", "", "See <image 2>.", "<image 2> or <image 1>?"])
def test_images_arrive_in_every_form_that_our_client_sends(form, state):
    images = [DecisionImage("image/png", b"\x89PNG\r\n\x1a\n"), DecisionImage("image/jpeg", b"\xff\xd8\xff\xe0")]
    request = REQUEST.replace(state=state, images=images)
    path, wire = (form, None) if form in WIRES else ("/v1/systemone", SystemOneWire(image_form=form))
    assert through(path, request, {}, wire)[0] == request


def test_numbers_go_out_rounded_beside_the_exact_ones():
    _, got, reply = through("/v1/systemone", REQUEST, {"a": 1 / 3})
    assert json.loads(reply.body)["answers"]["a"]["noul"] == 0.333333
    assert got["a"].probability == 1 / 3
    assert got.id is None and reply.headers["x-typesafe-request-id"].startswith("req_")


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40).filter(any), st.sampled_from([1, 3, 8]))
def test_rounded_probabilities_sum_to_one_in_their_own_order(weights, power):
    exact = [weight**power / sum(other**power for other in weights) for weight in weights]
    last_top = max(range(len(exact)), key=lambda at: (exact[at], at))
    answer = ChoiceAnswer(str(last_top), {str(at): value for at, value in enumerate(exact)})
    request = DecisionRequest("Late.", {"a": Choice("Which?", dict.fromkeys(answer.probabilities))})
    reply = through("/v1/systemone", request, {"a": answer})[2]
    sent = [*json.loads(reply.body, parse_float=Decimal)["answers"]["a"]["probabilities"].values()]
    assert sum(sent) == 1 and sent[last_top] == max(sent)
    assert [*map(float, sent)] == pytest.approx(exact, abs=1e-6)
    assert all(sent[a] <= sent[b] for a in range(len(sent)) for b in range(len(sent)) if exact[a] < exact[b])


def test_a_sum_that_the_provider_left_short_is_not_renormalised():
    request = DecisionRequest("Late.", {"a": Score("How?", ["a", "b", "c"])})
    reply = through("/v1/systemone", request, {"a": ScoreAnswer(0.99, [0.33] * 3)})[2]
    assert [*json.loads(reply.body)["answers"]["a"]["probabilities"].values()] == [0.33] * 3


def test_an_integer_beyond_64_bits_comes_back_equal():
    response = respond(REQUEST, extensions={"id": 2**70})
    assert through("/v1/systemone", REQUEST, response)[1] == response
