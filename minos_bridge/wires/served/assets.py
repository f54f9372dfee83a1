"""The images of a System One request, in each form that its clients send.

A Minos request has a list of images and no placeholders, so the text refers to each as `<image N>`.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..._core.jsons import dumps, loads
from ...minos import DecisionImage
from . import raw
from .call import Call, Parts, add_image, inline_image, shaped, state_of

MAX_PLACEHOLDER_LENGTH = 200
"""The longest name of an asset, in characters."""

_FORMATS = {"png": "image/png", "jpg": "image/jpeg", "jpeg": "image/jpeg", "webp": "image/webp", "gif": "image/gif"}
_BASE64_SIGNATURES = {"iVBOR": "png", "/9j/": "jpeg", "UklGR": "webp", "R0lGO": "gif"}
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+")([ \t\r\n]*:)?')


def take_assets(
    body: Mapping[str, bytes], parts: Parts, state: bytes, questions: bytes
) -> tuple[bytes, bytes, tuple[DecisionImage, ...]]:
    """The state and the questions with their placeholders numbered, and the images."""
    images: list[DecisionImage] = []
    unclaimed, labels = dict(parts), {}
    for placeholder, asset in shaped(raw.parsed(body.get("assets"), "'assets'") or {}, dict, "'assets'").items():
        if not 0 < len(placeholder) <= MAX_PLACEHOLDER_LENGTH:
            raise ValueError(f"An asset's name must have 1 to {MAX_PLACEHOLDER_LENGTH} characters.")
        labels[placeholder] = add_image(images, _asset(shaped(asset, dict, "An asset"), unclaimed))
    if unclaimed:
        raise ValueError(f"No asset claims the part {next(iter(unclaimed))[:100]!r}.")
    for member in ("images", "files"):
        for each in shaped(raw.parsed(body.get(member), repr(member)) or [], list, repr(member)):
            add_image(images, _listed(shaped(each, str, f"Each of {member!r}")))
    if any(placeholder != label for placeholder, label in labels.items()):
        state, questions = _relabelled(state, labels), _relabelled(questions, labels)
    return state, questions, tuple(images)


def _asset(asset: dict[str, Any], unclaimed: dict[str, tuple[str, bytes]]) -> DecisionImage:
    if asset.get("type") != "image":
        raise ValueError("An asset's type must be 'image'.")
    media_type = _FORMATS.get(str(asset.get("format")))
    if asset.get("part") is not None:
        if (part := unclaimed.pop(shaped(asset["part"], str, "An asset's part"), None)) is None:
            raise ValueError("An asset names a part that is missing, or that another asset has claimed.")
        return DecisionImage(media_type or part[0], part[1])
    if media_type is None:
        raise ValueError(f"An asset's format must be one of {', '.join(_FORMATS)}.")
    return DecisionImage.from_base64(media_type, shaped(asset.get("data_base64"), str, "An asset's data_base64"))


def _listed(given: str) -> DecisionImage:
    """A data URL, or the bare base64 that Ollama's clients send."""
    for signature, name in _BASE64_SIGNATURES.items():
        if given.startswith(signature):
            return DecisionImage.from_base64(_FORMATS[name], given)
    return inline_image(given)


def _relabelled(data: bytes, labels: Mapping[str, str]) -> bytes:
    """The JSON text with placeholders replaced in its string values. Names and numbers stay as they were."""
    placeholders = re.compile("|".join(map(re.escape, sorted(labels, key=len, reverse=True))))
    room = raw.MAX_VALUES // 10

    def in_string(token: re.Match[bytes]) -> bytes:
        nonlocal room
        if token[2]:
            return token[0]
        text, count = placeholders.subn(lambda found: labels[found[0]], loads(token[1]), room)
        room -= count
        if not room:  # a one-letter placeholder could otherwise grow the text tenfold
            raise ValueError("The request refers to its assets too many times.")
        return dumps(text) if count else token[0]

    return _STRING.sub(in_string, data)


def take_state_images(call: Call) -> Call:
    """The call with the `image_url` items of an array state moved to its images."""
    data = call.state.data
    if not data.startswith(b"[") or b"image_url" not in data:
        return call
    images, kept, in_place, ends_in_images = list(call.images), [], [], True
    for item in raw.items(data):
        match loads(item):
            case {"type": "image_url", "image_url": {"url": url} | url}:
                in_place.append(dumps(add_image(images, inline_image(url))))
            case _:
                ends_in_images = len(kept) == len(in_place)
                kept.append(item)
                in_place.append(item)
    if len(kept) == len(in_place):
        return call
    alone = ends_in_images and len(kept) == 1 and kept[0][0] in b'"{['
    return call._replace(state=state_of(kept[0] if alone else b"[%b]" % b",".join(in_place)), images=tuple(images))
