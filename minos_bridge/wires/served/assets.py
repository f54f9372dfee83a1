"""The images of a System One request, in each form that its clients send.

A Minos request has a list of images and no placeholders, so the text refers to each as `<image N>`.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..._core.jsons import dumps
from ...minos import DecisionImage
from . import raw
from .call import Parts, add_image, inline_image, shaped

MAX_PLACEHOLDER_LENGTH = 200
"""The longest name of an asset, in characters."""

MAX_REFERENCES = 100_000
"""The most uses of placeholders in a state or in the questions. Each may make the text ten times longer."""

MAX_SEARCHED = 256 << 20
"""The most that the size of a state or of the questions, times the number of assets to renumber, may come to."""

_BETWEEN = "\udfff"
_MEMBERS = frozenset({"assets", "images", "files"})
_FORMATS = {"png": "image/png", "jpg": "image/jpeg", "jpeg": "image/jpeg", "webp": "image/webp", "gif": "image/gif"}
_BASE64_SIGNATURES = {"iVBOR": "png", "/9j/": "jpeg", "UklGR": "webp", "R0lGO": "gif"}
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+")([ \t\r\n]*:)?')


def may_have_images(body: Mapping[str, bytes], parts: Parts, state: bytes) -> bool:
    """A quick look, which spares most requests `take_images`."""
    return bool(parts) or not _MEMBERS.isdisjoint(body) or _may_have_image_items(state)


def _may_have_image_items(state: bytes) -> bool:
    return state.startswith(b"[") and b'"image_url"' in state


def take_images(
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
    if any(placeholder != label for placeholder, label in labels.items()):
        state, questions = _relabelled(state, labels), _relabelled(questions, labels)
    if _may_have_image_items(state):
        state = _without_image_items(state, images)
    if images and state.startswith(b"[") and state[:-1].rstrip().endswith(b'>"'):
        state = _unwrapped(state, questions, len(images))
    for member in ("images", "files"):
        for each in shaped(raw.parsed(body.get(member), repr(member)) or [], list, repr(member)):
            add_image(images, _listed(shaped(each, str, f"Each of {member!r}")))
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
    if len(data) * len(labels) > MAX_SEARCHED:
        raise ValueError("The text is too long for so many assets. Send fewer, or name them <image 1>, <image 2>...")
    pieces = _STRING.split(data)  # for each string: what is before it, itself, and its colon if it is a name
    places = [at for at in range(1, len(pieces), 3) if not pieces[at + 1]]
    before = raw.parsed(b"[%b]" % b",".join([pieces[at] for at in places]), "The request")
    # Parsed text holds no lone surrogate, so these can part the strings and keep a label from being matched again.
    # One pattern of all the placeholders would be shorter, but could take their total length at each character.
    text, marks = _BETWEEN.join(before), {}
    for number, placeholder in enumerate(sorted(labels, key=len, reverse=True)):
        marks[mark := chr(0xD800 + number)] = labels[placeholder]
        text = text.replace(placeholder, mark)
    if sum(map(text.count, marks)) > MAX_REFERENCES:
        raise ValueError(f"The request refers to its assets more than {MAX_REFERENCES:,} times.")
    for mark, label in marks.items():
        text = text.replace(mark, label)
    for at, old, new in zip(places, before, text.split(_BETWEEN), strict=False):
        if new != old:
            pieces[at] = dumps(new)
    return b"".join(filter(None, pieces))


def _without_image_items(state: bytes, images: list[DecisionImage]) -> bytes:
    """The array state without its `image_url` items, which are added to `images`."""
    given = raw.items(state)
    values = [raw.parsed(item, "The state") for item in given]
    before = len(images)
    for position, value in enumerate(values):
        match value:
            case {"type": "image_url", "image_url": {"url": url} | url}:
                given[position] = dumps(add_image(images, inline_image(url)))
    if len(images) == before:
        return state
    match values[0]:
        case {"type": "text", "text": str(text)} if len(images) - before == len(values) - 1:
            given[0] = dumps(text)
    return b"[%b]" % b",".join(given)


def _unwrapped(state: bytes, questions: bytes, count: int) -> bytes:
    """The content of an array state that holds only it and then the marks of images that nothing else refers to.

    Clients wrap a state so when the wire has no other place for such an image.
    """
    if len(given := raw.items(state)) < 2:
        return state
    first, marks = given[0], [b"<image %d>" % number for number in range(1, count + 1)]
    unplaced = [b'"%b"' % mark for mark in marks if mark not in first and mark not in questions]
    wrapped = given[1:] in (unplaced, [b'"%b"' % mark for mark in marks]) and first[0] in b'"{['
    return first if wrapped else state
