import gzip
import json
import subprocess
import sys

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge._core import loops
from minos_bridge._core.jsons import raw_items
from minos_bridge.minos import Choice, DecisionClient, DecisionClientMetadata, DecisionError, Noul, QuestionSet, Score
from minos_bridge.providers.compression import MAX_FRAMES
from minos_bridge.server import Endpoint
from minos_bridge.server.bodies import MAX_BODY_BYTES
from minos_bridge.testing import ScriptedClient, respond, strategies
from minos_bridge.wires.served import raw
from minos_bridge.wires.served.call import MAX_IMAGES, MAX_OPTIONS, MAX_QUESTIONS
from tests.support.gateway import (
    ASSET,
    FILE_PART,
    IMAGE_PART,
    NOUL,
    PNG,
    PREDICATE,
    RICH,
    body,
    openai_body,
    vercel_body,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def post(data, path="/v1/systemone", headers=None, step=None):
    """The status, the parsed reply, and the request that the pipeline got, if any."""
    pipeline = ScriptedClient(step or {})
    reply = loops.run(Endpoint(pipeline).handle("POST", path, headers or {}, data))
    return reply.status, json.loads(reply.body), next(iter(pipeline.requests), None)


def multipart(**files):
    request = httpx.Request("POST", "http://localhost", files=files)
    return request.read(), "/v1/systemone", {"content-type": request.headers["content-type"]}


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "must be a JSON object"),
        (b"[]", "must be a JSON object"),
        (b"{}", "no 'state'"),
        (body()[:-1], "not valid JSON"),
        (body() + b"x", "not valid JSON"),
        (body()[:-1] + b",}", "not valid JSON"),
        (b'{"state":"a",' + body()[1:], "'state' is repeated"),
        (b'{"st\\u0061te":"a",' + body()[1:], "'state' is repeated"),
        (b'{"state":"a","questions":{"q":{"type":"noul"},"q":{"type":"noul"}}}', "'q' is repeated"),
        (b'{"state":"a","questions":{"q":{"type":"choice","criteria":{"x":"1","x":"2"}}}}', "'x' is repeated"),
        (body().replace(b"Late", b"\xff"), "can't decode byte 0xff"),
        (body(unknown="X").replace(b"X", b"\xb6"), "can't decode byte 0xb6"),
        (body("Dented \ud83d"), "The state holds a lone surrogate"),
        (body({"a": ["\udc00"]}), "lone surrogate"),
        (body(questions={"q": {"type": "noul", "instructions": "\ud83d?"}}), "lone surrogate"),
        (body([1]).replace(b"[1]", b"[%b]" % (b"9" * 5000)), "digits"),
        (body([float("nan")]), "it holds NaN"),
        (body(unknown=float("inf")), "it holds Infinity"),
        (body([1]).replace(b"[1]", b"[1e999]"), "infinity"),
        (body(None), "The state must be"),
        (body(3), "The state must be"),
        (body(model=3), "'model' must be a string"),
        (body(questions={}), "1 to 1000 questions"),
        (body(questions={str(n): NOUL["q"] for n in range(MAX_QUESTIONS + 1)}), "1 to 1000 questions"),
        (body(questions=[]), "must be an object"),
        (body(questions={"q": {"type": "box"}}), "'box' question, which this gateway cannot serve"),
        (body(questions={"q": {"type": "choice"}}), "'criteria' is missing"),
        (body(images=["https://example.test/a.png"]), "fetches no images"),
        (body([{"type": "image_url", "image_url": {"url": "https://example.test/a.png"}}]), "fetches no images"),
        (body(images=[PNG.data_url] * (MAX_IMAGES + 1)), "128 images at most"),
        (body(assets={"x": {**ASSET, "data_base64": "!"}}), "not valid base64"),
        (body(assets={"x": {"type": "image", "part": "asset-0"}}), "part that is missing"),
        (body(assets={"": ASSET}), "An asset's name"),
        (body("x" * 200_000, assets={"x": ASSET}), "more than 100,000 times"),
        (body("x" * (3 << 20), assets=dict.fromkeys(map(str, range(100)), ASSET)), "too long for so many assets"),
        (body(questions={"q": {"type": "score", "criteria": [""] * (MAX_OPTIONS + 1)}}), "options and levels in all"),
        (body(**dict.fromkeys(map(str, range(raw.MAX_MEMBERS)))), "more than 1000 members"),
        *[(body("X").replace(b'"X"', b"[" * n + b"]" * n), "nested") for n in (129, 300, 100_000)],
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_system_one_request_is_a_400_that_says_why(data, says):
    status, reply, asked = post(data)
    assert (status, reply["error"]["code"], asked) == (400, 400, None)
    assert says in reply["error"]["message"]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (openai_body({"a": 1}), "a string or an array"),
        (openai_body(["a"]), "must be an object"),
        (openai_body([{"role": "user", "content": [{**IMAGE_PART, "image_url": "https://example.test"}]}]), "fetches"),
        (openai_body(questions=[{**PREDICATE, "name": "a"}] * 2), "Two questions"),
        (openai_body(questions=[{**PREDICATE, "instructions": [IMAGE_PART]}]), "one question alone"),
        (openai_body(questions=[{"type": "choice", "choices": [{"value": 1}]}]), "a string or a boolean"),
        (openai_body(questions=[{"type": "choice", "choices": [{"value": True}] * 2}]), "repeated"),
        (openai_body(questions=[{"type": "score", "levels": [{}]}]), "label must be a string"),
        (openai_body(questions=[{"type": "box"}]), "'box' question"),
        (openai_body(questions=[{"type": "noul"}]), "'predicate', 'choice' or 'score'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_openai_request_is_a_400_that_says_why(data, says):
    status, reply, asked = post(data, "/v1/decisions")
    assert (status, asked) == (400, None)
    assert says in reply["error"]["message"]


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(each, (*path, key))


@pytest.mark.parametrize("path", RICH)
@pytest.mark.slow
def test_no_value_in_any_place_gets_more_than_a_400(path):
    assert post(RICH[path], path)[0] == 200
    for *parents, last in [*_places(json.loads(RICH[path]))][1:]:
        for wrong in (None, True, 1, "", "x", [], [[]], [None], {}, {"type": []}):
            document = holder = json.loads(RICH[path])
            for step in parents:
                holder = holder[step]
            holder[last] = wrong
            assert post(json.dumps(document).encode(), path)[0] in (200, 400, 404)


@given(value=st.dictionaries(strategies.texts(blank=True), strategies.json_values()), indent=st.sampled_from([None, 1]))
@pytest.mark.slow
def test_members_and_items_agree_with_the_json_module(value, indent):
    data = json.dumps(value, indent=indent, ensure_ascii=bool(indent)).encode()
    assert {name: json.loads(text) for name, text in raw.members(data, "It").items()} == value
    array = json.dumps([*value.values()], indent=indent, ensure_ascii=False).encode()
    assert [*map(json.loads, raw_items(array))] == [*value.values()]


@pytest.mark.slow
def test_values_are_counted_outside_strings_only():
    assert post(body('\\",[{' * raw.MAX_VALUES))[0] == 200
    assert post(body([0] * raw.MAX_VALUES))[0] == 413


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("ZSTD", zstd.compress)])
@pytest.mark.slow
def test_compressed_bodies(encoding, compress):
    state = "".join(map(str, range(100_000)))
    data, headers = body(state), {"content-encoding": encoding}
    assert post(compress(data), headers=headers)[2].state == state
    assert post(compress(data[:9]) + compress(data[9:]), headers=headers)[2].state == state
    for broken in (b"", data, compress(data)[:-3], compress(data) + b"junk"):
        assert post(broken, headers=headers)[0] == 400
    assert post(compress(b" " * (MAX_BODY_BYTES + 1)), headers=headers)[0] == 413
    assert post(compress(b"") * (MAX_FRAMES + 1), headers=headers)[0] == 413


def test_an_unknown_encoding_is_a_415():
    assert post(body(), headers={"content-encoding": "br"})[0] == 415


def test_a_byte_order_mark_and_unknown_members_are_taken():
    assert post(b"\xef\xbb\xbf" + body(temperature=0.1, provider={"order": []}))[0] == 200


def test_placeholders_become_numbered_marks_in_values_only():
    questions = {"OLD": {"type": "noul", "instructions": "Is OLDER worse than OLD?"}}
    _, _, asked = post(body({"OLD": "OLD, then OLDER"}, questions, assets={"OLD": ASSET, "OLDER": ASSET}))
    assert asked.state == {"OLD": "<image 1>, then <image 2>"}
    assert asked.questions["OLD"] == Noul("Is <image 2> worse than <image 1>?")
    assert asked.images == (PNG, PNG)


OWN_WORDS = "The form says <image 1>."


@pytest.mark.parametrize("spell", [lambda data: data, lambda data: data.replace(b"<", b"\\u003c")], ids=["<", "Go's <"])
@pytest.mark.parametrize(
    ("path", "data", "state"),
    [
        ("/v1/systemone", body([OWN_WORDS, "See PHOTO!"], assets={"PHOTO": ASSET}), [OWN_WORDS, "See {}!"]),
        ("/v1/systemone", body([OWN_WORDS, {"type": "image_url", "image_url": PNG.data_url}]), OWN_WORDS),
        ("/v1/systemone", body(OWN_WORDS, images=[PNG.base64]), OWN_WORDS),
        ("/v1/systemone", body("x", {"q": {"type": "noul", "instructions": OWN_WORDS}}, images=[PNG.base64]), "x"),
        (
            "/v1/decisions",
            openai_body([{"role": "user", "content": [{"type": "input_text", "text": OWN_WORDS}, IMAGE_PART]}]),
            OWN_WORDS,
        ),
        ("/v4/ai/decision-model", vercel_body([FILE_PART, {"type": "text", "text": OWN_WORDS}]), ["{}", OWN_WORDS]),
    ],
)
def test_a_users_own_words_are_never_an_images_mark(path, data, state, spell):
    asked = post(spell(data), path)[2]
    [mark] = asked.extensions["minos.imageMarks"]
    assert mark.encode() not in data and "<image 1>" not in mark and asked.images == (PNG,)
    assert asked.state == (state if isinstance(state, str) else [text.format(mark) for text in state])


def test_marks_that_the_caller_chose_as_placeholders_stay_marks():
    asked = post(body("<image 2>, not <image 1>", assets={"<image 2>": ASSET, "<image 1>": ASSET}))[2]
    assert (asked.state, asked.extensions) == ("<image 1>, not <image 2>", {})


def test_a_mark_that_was_sent_escaped_is_one_that_a_wire_finds():
    asked = post(body("See <image 1>.", assets={"<image 1>": ASSET}).replace(b"<", b"\\u003c"))[2]
    assert (asked.encoded_state.data, asked.extensions) == (b'"See <image 1>."', {})


def test_openai_images_that_follow_their_labels_are_referred_to_by_them():
    text, label = ({"type": "input_text", "text": words} for words in ("See <image 1>.", "<image 1>:"))
    asked = post(openai_body([{"role": "user", "content": [text, label, IMAGE_PART]}]), "/v1/decisions")[2]
    assert (asked.state, asked.images, asked.extensions) == ("See <image 1>.", (PNG,), {})


def test_a_legend_has_the_callers_own_placeholder():
    _, reply, asked = post(body("x", {"s": {"type": "score", "criteria": ["as PHOTO", "b"]}}, assets={"PHOTO": ASSET}))
    assert asked.questions["s"].levels[0].description == "as <image 1>"
    assert reply["answers"]["s"]["legend"] == {"0": "as PHOTO", "1": "b"}


@pytest.mark.parametrize(
    ("parts", "state"),
    [
        ([{"type": "json", "value": [1]}, FILE_PART], [1]),
        ([{"type": "json", "value": 3}], [3]),
        ([FILE_PART], ["<image 1>"]),
        ([{"type": "text", "text": "a"}, FILE_PART, {"type": "json", "value": {"b": 1}}], ["a", "<image 1>", {"b": 1}]),
    ],
)
def test_vercels_state_parts(parts, state):
    assert post(vercel_body(parts), "/v4/ai/decision-model")[2].state == state


def test_vercels_older_body_and_its_model_header():
    assert post(body({"a": 1}), "/v4/ai/decision-model")[2].state == {"a": 1}
    assert post(vercel_body(), "/v4/ai/decision-model", {"ai-model-id": "someone/dear"})[0] == 404


def test_each_part_of_a_multipart_body_is_claimed_once():
    request, image = body(assets={"x": {"type": "image", "part": "a"}}), ("a", PNG.data, "image/png")
    data, path, headers = multipart(request=request, a=image)
    assert post(data, path, headers)[2].images == (PNG,)
    assert "cut short" in post(data[:-20], path, headers)[1]["error"]["message"]
    assert "No asset claims" in post(*multipart(request=request, a=image, b=image))[1]["error"]["message"]
    assert "named 'request'" in post(*multipart(a=image))[1]["error"]["message"]
    assert "no boundary" in post(data, path, {"content-type": "multipart/form-data"})[1]["error"]["message"]


def test_multipart_framing_is_bounded_and_a_large_part_is_not():
    image = PNG.data + bytes(range(256)) * 4000
    data, path, headers = multipart(
        request=body(assets={"x": {"type": "image", "part": "a"}}), a=("a", image, "image/png")
    )
    assert post(data, path, headers)[2].images[0].data == image
    assert "too long" in post(b"\r\n" * 500_000 + data, path, headers)[1]["error"]["message"]
    near_misses = b"\r\n%bx" % data.partition(b"\r\n")[0] * 1000
    assert "at most" in post(data.replace(PNG.data, near_misses), path, headers)[1]["error"]["message"]


def test_unnamed_questions_boolean_values_and_labels_come_back_as_they_were_sent():
    choices = [{"value": "true"}, {"value": True, "description": "So it is"}, {"value": False}]
    levels = [{"label": "calm"}, {"label": "angry", "description": "Shouts"}]
    questions = [
        {"type": "choice", "instructions": "Which?", "choices": choices},
        {"type": "score", "name": "question_0", "instructions": "Mood?", "levels": levels},
    ]
    _, reply, asked = post(openai_body(questions=questions), "/v1/decisions", step={"question_0_": "true_"})
    assert asked.questions == QuestionSet(
        {
            "question_0_": Choice("Which?", {"true": None, "true_": "So it is", "false": None}),
            "question_0": Score("Mood?", ["calm", "angry: Shouts"]),
        }
    )
    choice, score = reply["answers"]
    assert choice["name"] is None and choice["choice"] is True
    assert [each["value"] for each in choice["probabilities"]] == ["true", True, False]
    assert [each["label"] for each in score["probabilities"]] == ["calm", "angry"]


def test_a_conversation_is_the_state_with_a_mark_for_each_image():
    def conversation(first, second):
        return [
            {"role": "user", "content": [first, {"type": "input_text", "text": "Broken."}]},
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": [second]},
        ]

    _, _, asked = post(openai_body(conversation(IMAGE_PART, IMAGE_PART)), "/v1/decisions")
    assert asked.state == conversation(*({"type": "input_text", "text": f"<image {n}>"} for n in (1, 2)))
    assert asked.images == (PNG, PNG)


@pytest.mark.parametrize(
    ("content", "state"),
    [("Late.", "Late."), ([{"type": "input_json", "data": {"days": 3}}, IMAGE_PART], {"days": 3})],
)
def test_a_lone_message_gives_its_content(content, state):
    assert post(openai_body([{"role": "user", "content": content}]), "/v1/decisions")[2].state == state


async def test_a_question_set_is_parsed_once_and_never_taken_for_another():
    endpoint = Endpoint(pipeline := ScriptedClient())
    for data in (body("One."), body(NOUL), body(questions={**NOUL, "more": NOUL["q"]})):
        await endpoint.handle("POST", "/v1/systemone", {}, data)
    first, second, third = pipeline.requests
    assert first.questions is second.questions and second.state == NOUL
    assert [*third.questions] == ["q", "more"]


@pytest.mark.parametrize("given", ["a\r\nset-cookie: x", "é", " a", "a" * 5000])
def test_an_id_that_no_header_can_hold_stays_in_the_body(given):
    endpoint = Endpoint(ScriptedClient(lambda request: respond(request, id=given)))
    reply = loops.run(endpoint.handle("POST", "/v1/systemone", {}, body()))
    assert json.loads(reply.body)["id"] == given and reply.headers["x-request-id"].startswith("req_")


async def test_what_a_model_name_selects():
    main, cheap = ScriptedClient(metadata=DecisionClientMetadata("p", None, "own")), ScriptedClient()
    endpoint = Endpoint(main, pipelines={"cheap": cheap}, models=["big"])
    for name in (None, "jev-latest", "gpt-6-luna", "own", "big", "cheap"):
        assert (await endpoint.handle("POST", "/v1/systemone", {}, body(model=name))).status == 200
    for name in ("someone/model", "../folder", ""):
        reply = await endpoint.handle("POST", "/v1/systemone", {}, body(model=name))
        assert reply.status == 404 and b"big, cheap" in reply.body
    assert [each.model for each in main.requests] == [None, None, None, "own", "big"]
    assert [each.model for each in cheap.requests] == [None]

    await Endpoint(main, trusted=True).handle("POST", "/v1/systemone", {}, body(model="any"))
    assert main.requests[-1].model == "any"


async def test_an_alias_is_served_as_its_target():
    main, cheap = ScriptedClient(), ScriptedClient()
    aliases = {"jev-1.13.0": "default", "jev-preview": "big", "gpt-6-luna": "cheap"}
    endpoint = Endpoint(main, pipelines={"cheap": cheap}, models=["big"], aliases=aliases)
    for name in aliases:
        assert (await endpoint.handle("POST", "/v1/systemone", {}, body(model=name))).status == 200
    assert ([request.model for request in main.requests], len(cheap.requests)) == ([None, "big"], 1)
    assert b"jev-1.13.0" in (await endpoint.handle("GET", "/v1/models", {}, b"")).body


@pytest.mark.parametrize(
    "aliases", [{"a": "unserved"}, {"a": "default", "b": "a"}, {"cheap": "default"}, {"big": "cheap"}]
)
def test_an_alias_that_leads_nowhere_or_hides_a_name_is_refused(aliases):
    with pytest.raises(ValueError, match="alias"):
        Endpoint(ScriptedClient(), pipelines={"cheap": ScriptedClient()}, models=["big"], aliases=aliases)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/health", 200), ("GET", "/v1/systemone", 405), ("POST", "/v1/models", 405), ("POST", "/decisions", 404)],
)
async def test_other_paths(method, path, status):
    assert (await Endpoint(ScriptedClient()).handle(method, path, {}, b"")).status == status


async def test_a_users_client_that_raises_its_error_or_returns_nothing_gets_a_reply_that_says_so():
    class Faulty(DecisionClient):
        async def evaluate(self, request):
            if request.state == "raise":
                raise DecisionError("rateLimited", "Slow down.")

    replies = [await Endpoint(Faulty()).handle("POST", "/v1/systemone", {}, body(state)) for state in ("raise", "none")]
    assert [reply.status for reply in replies] == [429, 424] and b"returned None" in replies[1].body


async def test_health_fails_for_a_closed_pipeline_and_not_for_a_provider_that_is_down():
    down, other = ScriptedClient(DecisionError("network", "Down.")), ScriptedClient()
    endpoint = Endpoint(down, pipelines={"other": other})
    assert (await endpoint.handle("POST", "/v1/systemone", {}, body())).status == 502
    assert (await endpoint.handle("GET", "/health", {}, b"")).status == 200
    await other.aclose()
    assert (await endpoint.handle("GET", "/health", {}, b"")).status == 503
    assert len(down.requests) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_answers_large_requests():
    program = """
import asyncio, os
from minos_bridge.server import Endpoint
from minos_bridge.testing import ScriptedClient
endpoint = Endpoint(ScriptedClient())
data = b'{"state":"%b","questions":{"q":{"type":"noul","instructions":"Late?"}}}' % (b"x" * 200_000)
ask = lambda: asyncio.run(asyncio.wait_for(endpoint.handle("POST", "/v1/systemone", {}, data), 20)).status
assert ask() == 200
if not os.fork():
    os._exit(ask() != 200)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_the_endpoint_needs_none_of_the_server_extra():
    extra = "{'uvicorn', 'python_multipart', 'backports.zstd'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, minos_bridge.server; assert not {extra} & {{*sys.modules}}"], check=True
    )
