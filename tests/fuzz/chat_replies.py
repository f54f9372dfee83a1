"""What a chat server sends back: a byte that picks the call and the status, and then the body."""

import json

from minos_bridge.minos import DecisionError, DecisionRequest
from minos_bridge.minos.calls import check_answer
from minos_bridge.wires import prompts
from minos_bridge.wires.chat import CHAT, NO_QUESTIONS, ChatCall, ChatWire, Features, StateText
from tests.support.chat import QUESTIONS, answer, completion, token

WIRE = ChatWire()
FEATURES = Features.of("max_tokens", "reasoning_effort", "chat_template_kwargs")
PROMPTS = [*prompts.letter_prompts(QUESTIONS, 2), *prompts.stated_prompts(QUESTIONS, 2)]
CALLS = [ChatCall(StateText("<state>\n1\n</state>\n\n"), prompt, FEATURES) for prompt in PROMPTS]
REQUESTS = [DecisionRequest("s", NO_QUESTIONS, extensions={CHAT: call}) for call in CALLS]
OTHER_BODIES = [
    completion([{"text": "**B"}], tokens=[token({"**": 1}), token({"B": 0.9, " A": 0.1})], reasoning=""),
    completion(None, refusal="No."),
    {"choices": [{"finish_reason": "error", "error": {"code": 502, "message": "content_filter"}}]},
    {"error": {"param": "top_logprobs", "message": "must be less than or equal to 5", "code": 400}},
    {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}},
]


def corpus():
    for number, request in enumerate(REQUESTS):
        for body in (answer(json.loads(WIRE.encode(request, "m"))), *OTHER_BODIES):
            yield bytes([number + 128 * ("error" in body)]) + json.dumps(body).encode()


def check(data):
    if not data:
        return
    request = REQUESTS[data[0] % len(REQUESTS)]
    call = request.extensions[CHAT]
    result = WIRE.decode(data[1:], {}, request, 400 if data[0] >= 128 else 200)
    if isinstance(result, DecisionError):
        for _ in range(12):  # each step asks for less, so the steps end
            if (features := call.after_rejection(result, may_guess=True)) is None or not features.top_logprobs:
                return
            call = call._replace(features=features)
        raise AssertionError("A rejection never ends.")
    try:
        readings = prompts.read(call.prompt, result.extensions[CHAT])
    except ValueError:
        return
    for key, reading in readings.items():
        check_answer(prompts.joined(QUESTIONS[key], [reading]))
        check_answer(prompts.joined(QUESTIONS[key], [reading, reading]))
