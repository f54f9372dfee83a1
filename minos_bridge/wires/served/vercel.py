"""Serving the Vercel AI Gateway's `decision-model` route.

One text or JSON part, followed only by images, is the state. Any other list of parts becomes an array state, with a
mark where each image was.
"""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from ..._core.jsons import dumps, raw_items
from ...minos import ChoiceAnswer, DecisionImage, DecisionResponse, NoulAnswer, QuestionSet
from ...minos.json_form import present, questions_from_json
from . import raw
from .call import DECIMALS, Call, Images, Parts, parsed_questions, required, rounded, rounded_all, shaped, unservable


def read(body: Mapping[str, bytes], parts: Parts, writes_marks: bool, caller: str | None) -> Call:
    """The call in a request's members. A malformed one is a `ValueError` or a `TypeError`."""
    if parts:
        raise ValueError("This path takes images in base64, not as parts of a multipart body.")
    asked = required(body, "questions")
    if "state" in body and "stateParts" not in body:  # the SDK before 4.0.110
        return Call(raw.state(body["state"]), _questions(asked, caller), None, None)
    sent = required(body, "stateParts")
    if not sent.startswith(b"["):
        raise ValueError("'stateParts' must be an array.")
    images = Images(() if writes_marks else (sent, asked))
    items = [_item(raw.members(part, "A state part"), images) for part in raw_items(sent)]
    alone = len(items) == len(images.marks) + 1 and items[1:] == [*map(dumps, images.marks)] and items[0][0] in b'"{['
    return Call(raw.state(items[0] if alone else b"[%b]" % b",".join(items)), _questions(asked, caller), images, None)


def _item(part: Mapping[str, bytes], images: Images) -> bytes:
    """The JSON text that stands for one part in the state."""
    match raw.parsed(part.get("type"), "A state part"):
        case "text" if part.get("text", b"").startswith(b'"'):
            return part["text"]
        case "json" if "value" in part:
            return part["value"]
        case "file":
            media_type = shaped(raw.parsed(part.get("mediaType"), "A file"), str, "A file's mediaType")
            if not media_type.lower().startswith("image/"):
                raise unservable(media_type)
            match raw.parsed(part.get("data"), "A file"):
                case {"type": "data", "data": str(data)}:
                    return dumps(images.add(DecisionImage.from_base64(media_type, data)))
            raise ValueError("A file must be inline base64; this gateway fetches no images.")
    raise ValueError("Each state part must be a 'text' with its text, a 'json' with its value, or a 'file'.")


@raw.remembered
def _questions(data: bytes) -> QuestionSet:
    return questions_from_json(parsed_questions(data, dict))


def write(call: Call, response: DecisionResponse, model: str) -> dict[str, Any]:
    """The body of a success. The SDK checks sums and means to the `rounding` that it declares."""
    answers: dict[str, Any] = {}
    confidences, probabilities, scores = {}, [], []
    for key, answer in response.answers.items():
        if type(answer) is NoulAnswer:
            answers[key] = {"type": "boolean", "probability": rounded(answer.probability)}
            continue
        values = rounded_all(answer)
        probabilities += values
        confidences[key] = rounded(answer.confidence)
        if type(answer) is ChoiceAnswer:
            by_key = dict(zip(answer.probabilities, values, strict=True))
            answers[key] = {"type": "choice", "choice": answer.choice, "probabilities": by_key}
        else:
            scores.append(rounded(answer.expected))
            by_key = {str(level): value for level, value in enumerate(values)}
            answers[key] = {"type": "score", "score": scores[-1], "probabilities": by_key}
    metadata: dict[str, Any] = {"typesafe": {"confidence": confidences}}
    rounding = {"probabilityDecimals": _decimals(probabilities), "scoreDecimals": _decimals(scores)}
    body = {"model": model, "answers": answers, "rounding": rounding, "providerMetadata": metadata}
    if (usage := response.usage) is not None:
        body["usage"] = present(inputTokens=usage.input_tokens, outputTokens=usage.output_tokens)
        if usage.cost is not None and isfinite(usage.cost):
            metadata["gateway"] = {"cost": repr(usage.cost)}
    return body


def _decimals(values: list[float]) -> int:
    """The places that the provider rounded to, as far as its numbers show. None rounds to fewer than two."""
    return next((places for places in range(2, DECIMALS) if all(round(v, places) == v for v in values)), DECIMALS)


def write_refusal(call: Call, model: str) -> dict[str, Any]:
    """The body for a refusal. A refused call has no answers, so each question is refused."""
    return {"model": model, "answers": {key: {"type": "refusal"} for key in call.questions}}
