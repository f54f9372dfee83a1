"""What each dialect has that the fixtures' layout cannot hold: images, blocks, costs and listings."""

import json

import pytest

from minos_bridge.minos import Choice, DecisionImage, DecisionRequest, ModelInfo, Noul
from minos_bridge.wires import FIXTURE_WIRES, SystemOneWire
from tests.support.wire_cases import QUESTIONS, answer_in, decode, valid_body

IMAGE = DecisionImage("image/png", b"\x01\x02")
URL = "data:image/png;base64,AQI="
ASSET = {"type": "image", "format": "png", "data_base64": "AQI="}


def encoded(wire, state, images=(IMAGE,)):
    body = json.loads(FIXTURE_WIRES[wire]().encode(DecisionRequest(state, QUESTIONS, images=images), "m"))
    return {name: member for name, member in body.items() if name not in ("model", "questions")}


@pytest.mark.parametrize(
    ("wire", "members"),
    [
        ("systemone", {"state": [{"a": 1}, "<image 1>"], "assets": {"<image 1>": ASSET}}),
        ("openrouter", {"state": ['{"a":1}', {"type": "image_url", "image_url": {"url": URL}}]}),
        ("vllm", {"state": [{"type": "text", "text": '{"a":1}'}, {"type": "image_url", "image_url": {"url": URL}}]}),
        ("ollama", {"state": {"a": 1}, "images": ["AQI="]}),
        ("llama.cpp", {"state": {"a": 1}, "images": [URL]}),
        ("cloudflare", {"state": {"a": 1}, "images": [URL]}),
        (
            "google",
            {
                "input": [
                    {"type": "text", "text": '{"a":1}'},
                    {"type": "image", "data": "AQI=", "mime_type": "image/png"},
                ]
            },
        ),
        (
            "vercel",
            {
                "stateParts": [
                    {"type": "json", "value": {"a": 1}},
                    {"type": "file", "mediaType": "image/png", "data": {"type": "data", "data": "AQI="}},
                ]
            },
        ),
    ],
)
def test_each_server_gets_images_in_its_own_form(wire, members):
    assert encoded(wire, {"a": 1}) == members


def test_an_image_that_the_state_marks_goes_there():
    assert encoded("systemone", "See <image 1>.")["state"] == "See <image 1>."
    assert encoded("systemone", "See <image 2>.", [IMAGE, IMAGE])["state"] == ["See <image 2>.", "<image 1>"]


def test_the_older_gateway_route_never_drops_an_image():
    with pytest.raises(ValueError, match="no images"):
        encoded("gateway", "x")


def test_openai_takes_no_repeated_answer_or_value_and_no_boolean_for_a_string():
    twice = valid_body("openai")
    twice["answers"].append(answer_in(twice, "owed"))
    assert decode("openai", twice).message == "The response answers 'owed' twice."
    repeated = valid_body("openai")
    answer_in(repeated, "desk")["probabilities"].append({"value": "other", "probability": 0.1})
    assert decode("openai", repeated).kind == "invalidResponse"
    request = DecisionRequest("x", {"q": Choice("Which?", ["True", "no"])})
    answer = {"type": "choice", "name": "q", "choice": "True", "probabilities": [{"value": True, "probability": 1}]}
    assert decode("openai", {"answers": [answer]}, request=request).kind == "invalidResponse"


def test_the_routed_provider_and_the_cost_are_read():
    routed = decode("openrouter", {**valid_body("systemone"), "provider": "TypeSafe", "usage": {"cost": 2e-6}})
    body = valid_body("vercel")
    body["providerMetadata"]["gateway"] = {"cost": "0.000002", "routing": {"finalProvider": "TypeSafe"}}
    for response in (routed, decode("vercel", body)):
        assert (response.upstream_provider, response.usage.cost) == ("TypeSafe", 2e-6)


def test_cloudflare_does_not_trust_a_result_that_is_marked_as_failed():
    error = decode("cloudflare", {**valid_body("cloudflare"), "success": False, "errors": [{"message": "Capacity"}]})
    assert (error.kind, error.message[-8:]) == ("invalidResponse", "Capacity")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, {"prompt_feedback": {"block_reason": "safety"}}),
        (400, {"prompt_feedback": {"block_reason": "other"}}),
        (400, {"error": {"code": "prohibited_content", "message": "Blocked."}}),
    ],
)
def test_a_google_block_refuses_every_question(status, body):
    error = decode("google", body, status)
    assert (error.kind, error.status_code) == ("refused", status)
    assert [failure.question_key for failure in error.failures] == [*QUESTIONS]


def test_a_bad_google_key_is_unauthorized():
    body = {"error": {"code": 400, "message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}}
    assert decode("google", body, 400).kind == "unauthorized"


@pytest.mark.parametrize("wire", ["cloudflare", "google"])
@pytest.mark.parametrize("key", ["two words", "窓口", "x" * 101, "line\n"])
def test_any_key_works_where_the_vendor_restricts_ids(wire, key):
    request = DecisionRequest("x", {key: Noul("First?"), "q0": Noul("Second?")})
    assert [*json.loads(FIXTURE_WIRES[wire]().encode(request, "m"))["questions"]] == ["q0", "q1"]
    body = {"answers": {"q1": {"type": "noul", "noul": 0.25}, "q0": {"type": "refusal"}}}
    error = decode(wire, {"result": body} if wire == "cloudflare" else body, request=request)
    assert [failure.question_key for failure in error.failures] == [key]


@pytest.mark.parametrize(
    ("listing", "models"),
    [
        ({"models": [{"name": "a", "description": "A", "release_date": "2026-01-02"}]}, [("a", "A", "2026-01-02")]),
        ({"object": "list", "data": [{"id": "a", "name": "Model A"}]}, [("a",)]),
        ({"models": [{"id": "a", "modelType": "decision"}, {"id": "b", "modelType": "language"}]}, [("a",)]),
        ({"data": []}, []),
    ],
)
def test_model_listings(listing, models):
    assert SystemOneWire().decode_models(json.dumps(listing).encode()) == tuple(ModelInfo(*each) for each in models)


@pytest.mark.parametrize("body", [b"<html>", b"{}", b'{"models":[1]}', b'{"data":[{}]}'])
def test_a_malformed_listing_is_invalid(body):
    assert SystemOneWire().decode_models(body).kind == "invalidResponse"


@pytest.mark.parametrize(("wire", "text_type"), [("openai", "input_text"), ("google", "text")])
def test_images_that_the_text_refers_to_follow_their_marks(wire, text_type):
    def texts(state, **options):
        request = DecisionRequest(state, QUESTIONS, images=[DecisionImage("image/png", b"png")] * 2, **options)
        sent = json.loads(FIXTURE_WIRES[wire]().encode(request, "m"))["input"]
        return [part["text"] if part["type"] == text_type else None for part in sent[0].get("content", sent)][1:]

    assert texts("Is <image 2> newer?") == ["<image 1>:", None, "<image 2>:", None]
    assert texts("Two receipts.") == [None, None]
    own_marks = {"minos.imageMarks": ["<a>", "<b>"]}
    assert texts("<image 1> is my own text.", extensions=own_marks) == [None, None]
    assert texts("See <b>.", extensions=own_marks) == ["<a>:", None, "<b>:", None]


@pytest.mark.parametrize(("served_by", "cost"), [("byok", 0.0035), ("system", 0.001)])
@pytest.mark.parametrize("is_nested", [True, False])
def test_vercels_cost_includes_what_the_users_own_provider_key_paid(served_by, cost, is_nested):
    attempts = [{"credentialType": "byok", "success": False}, {"credentialType": served_by, "success": True}]
    routing = {"modelAttempts": [{"providerAttempts": attempts}]} if is_nested else {"attempts": attempts}
    metadata = {"gateway": {"cost": "0.001", "marketCost": "0.0025", "routing": routing}}
    assert decode("vercel", valid_body("vercel") | {"providerMetadata": metadata}).usage.cost == pytest.approx(cost)
