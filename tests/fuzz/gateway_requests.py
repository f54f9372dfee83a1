"""A request to the gateway. The first byte picks the wire and the body's layers, and the rest is the body."""

import gzip
import json

from minos_bridge._core import loops
from minos_bridge.minos import DecisionClient, DecisionClientMetadata, DecisionResponse
from minos_bridge.server import Endpoint
from minos_bridge.testing import respond
from minos_bridge.wires import OpenAIWire, SystemOneWire, VercelWire
from tests.support.gateway import ASSET, PNG, RICH, body, openai_body, vercel_body

WIRES = {"/v1/systemone": SystemOneWire(), "/v1/decisions": OpenAIWire()}
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
LAYERS = [{}, MULTIPART, {"content-encoding": "gzip"}, {"content-encoding": "zstd"}]
FORMS = [(path, headers) for headers in LAYERS for path in WIRES]
WIRES["/v4/ai/decision-model"] = VercelWire()
FORMS.append(("/v4/ai/decision-model", {}))


class Pipeline(DecisionClient):
    asked = answered = None
    metadata = DecisionClientMetadata("systemone")
    sends_extra_body = True

    async def evaluate(self, request):
        self.asked, self.answered = request, respond(request)
        return self.answered


def corpus():
    part = b'--b\r\nContent-Disposition: form-data; name="%b"\r\nContent-Type: image/png\r\n\r\n%b\r\n'
    request = body({"photo": "See x."}, assets={"x": {"type": "image", "part": "a"}})
    conversation = [{"role": "user", "content": "Hi."}, {"type": "function_call_output", "output": [{"n": 1.10}]}]
    yield from (b"\0" + each for each in (body(), body({"a": [1.5, None]}, model="default"), RICH["/v1/systemone"]))
    yield from (b"\1" + each for each in (openai_body(), openai_body(conversation), RICH["/v1/decisions"]))
    yield from (b"\x08" + each for each in (vercel_body(), RICH["/v4/ai/decision-model"]))
    yield b"\0" + body("<image 1> x", assets={"x": ASSET}, provider={"only": ["a"], "zdr": False}, user="u")
    yield b"\2" + part % (b"request", request) + part % (b"a", PNG.data) + b"--b--\r\n"
    yield b"\3" + part % (b"request", openai_body()) + b"--b--\r\n"
    yield b"\4" + gzip.compress(body(), mtime=0)
    yield b"\6\x28\xb5\x2f\xfd\x20%c%b%b" % (len(body()), (len(body()) * 8 + 1).to_bytes(3, "little"), body())


def check(data):
    path, headers = FORMS[data[0] % len(FORMS) if data else 0]
    pipeline = Pipeline()
    reply = loops.run(Endpoint(pipeline, pass_members=["provider", "user"]).handle("POST", path, headers, data[1:]))
    answer = json.loads(reply.body)
    if reply.status != 200:
        assert reply.status in (400, 404, 413) and answer["error"]["message"] and pipeline.asked is None
        return
    got = WIRES[path].decode(reply.body, reply.headers, pipeline.asked, 200)
    assert isinstance(got, DecisionResponse) and got == pipeline.answered
    if (
        not headers and path != "/v4/ai/decision-model"
    ):  # what was taken is JSON, and a state without images arrives as it was sent
        sent = json.loads(data[1:].decode("utf-8-sig"), parse_int=_integer, parse_constant=_no_constant)
        assert len(answer["answers"]) == len(sent["questions"])
        state = sent["state" if path == "/v1/systemone" else "input"]
        if not pipeline.asked.images and (path == "/v1/systemone" or isinstance(state, str)):
            assert json.loads(pipeline.asked.encoded_state.data, parse_int=_integer) == state


def _integer(spelled):
    return ("integer", spelled)


def _no_constant(name):
    raise AssertionError(f"{name} was taken for JSON.")
