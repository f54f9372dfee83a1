"""OpenAI's `input` as a state and images.

Text stays text, and a lone user message gives its one text or JSON part. Any other conversation is the state as
the JSON it came in, with `<image N>` where each image was.
"""

from typing import Any

from ..._core.jsons import EncodedJson, dumps
from ...minos import DecisionImage
from . import raw
from .call import add_image, inline_image, state_of


def read_input(data: bytes) -> tuple[EncodedJson, tuple[DecisionImage, ...]]:
    """The state and the images in the JSON text of `input`."""
    if not data.startswith((b'"', b"[")):
        raise ValueError("'input' must be a string or an array of messages.")
    if data.startswith(b'"'):
        return state_of(data), ()
    conversation = raw.parsed(data, "The state")
    images: list[DecisionImage] = []
    match conversation:
        case [{"role": "user", "content": str(text)}]:
            return EncodedJson(text), ()
        case [{"role": "user", "content": [first, *rest]}] if all(map(_is_image, rest)):
            if (state := _lone_part(first, data)) is not None:
                _labelled(rest, images)
                return state, tuple(images)
    texts = [_without_images(*pair, images) for pair in zip(conversation, raw.items(data), strict=True)]
    return state_of(b"[%b]" % b",".join(texts) if images else data), tuple(images)


def _is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "input_image"


def _lone_part(part: object, data: bytes) -> EncodedJson | None:
    match part:
        case {"type": "input_text", "text": str(text)}:
            return EncodedJson(text)
        case {"type": "input_json", "data": dict() | list()}:
            content = raw.members(raw.items(data)[0], "A message")["content"]
            return state_of(raw.members(raw.items(content)[0], "A part")["data"])
    return None


def _labelled(parts: list[Any], images: list[DecisionImage]) -> list[bytes | None]:
    """For each part, the text part that stands for it if it is an image."""
    return [
        dumps({"type": "input_text", "text": add_image(images, inline_image(part.get("image_url")))})
        if _is_image(part)
        else None
        for part in parts
    ]


def _without_images(item: object, data: bytes, images: list[DecisionImage]) -> bytes:
    if not isinstance(item, dict):
        raise ValueError("Each item of 'input' must be an object.")
    slot = "content" if "content" in item else "output"
    if not isinstance(parts := item.get(slot), list) or not any(map(_is_image, parts)):
        return data
    members = raw.members(data, "A message")
    kept = [label or text for label, text in zip(_labelled(parts, images), raw.items(members[slot]), strict=True)]
    members[slot] = b"[%b]" % b",".join(kept)
    return b"{%b}" % b",".join(b"%b:%b" % (dumps(name), text) for name, text in members.items())
