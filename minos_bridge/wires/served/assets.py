"""The images of a System One request, in each form that its clients send.

A Minos request has a list of images and no placeholders, so the text refers to each by a mark: see `call.Images`.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..._core.jsons import dumps, raw_items
from ...minos import DecisionImage
from ...minos.content import IMAGE_FORMATS
from . import raw
from .call import Images, Parts, shaped, unservable

MAX_PLACEHOLDER_LENGTH = 200
"""The longest name of an asset, in characters."""

MAX_REFERENCES = 100_000
"""The most uses of placeholders in a state or in the questions. Each may make the text ten times longer."""

MAX_SEARCHED = 256 << 20
"""The most that the size of a state or of the questions, times the number of assets to renumber, may come to."""

_BETWEEN = "\udfff"
_MEMBERS = frozenset({"assets", "images", "files"})
_MEDIA_WORDS = (b'"image_url"', b'"audio_url"', b'"video_url"', b'"input_audio"', b'"input_video"', b'"file_data"')
_BASE64_SIGNATURES = {"iVBOR": "png", "/9j/": "jpeg", "UklGR": "webp", "R0lGO": "gif"}
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+")([ \t\r\n]*:)?')


def may_have_images(body: Mapping[str, bytes], parts: Parts, state: bytes) -> bool:
    """A quick test, which lets most requests skip `take_images`."""
    return bool(parts) or not _MEMBERS.isdisjoint(body) or _may_have_media_items(state)


def _may_have_media_items(state: bytes) -> bool:
    return state.startswith(b"[") and b'"type"' in state and any(word in state for word in _MEDIA_WORDS)


def take_images(
    body: Mapping[str, bytes], parts: Parts, state: bytes, questions: bytes, writes_marks: bool
) -> tuple[bytes, bytes, Images]:
    """The state and the questions with marks for their placeholders, and the images."""
    assets = shaped(raw.parsed(body.get("assets"), "'assets'") or {}, dict, "'assets'")
    images = Images(() if writes_marks and (not assets or "<image 1>" in assets) else (state, questions), assets)
    unclaimed, labels = dict(parts), {}
    for placeholder, asset in assets.items():
        if not 0 < len(placeholder) <= MAX_PLACEHOLDER_LENGTH:
            raise ValueError(f"An asset's name must have 1 to {MAX_PLACEHOLDER_LENGTH} characters.")
        labels[placeholder] = images.add(_asset(shaped(asset, dict, "An asset"), unclaimed))
    if unclaimed:
        raise ValueError(f"No asset claims the part {next(iter(unclaimed))[:100]!r}.")
    is_escaped = labels and any(b"\\u003" in text for text in (state, questions))  # a wire looks for a mark's bytes
    if is_escaped or any(placeholder != label for placeholder, label in labels.items()):
        state, questions = _relabelled(state, labels), _relabelled(questions, labels)
    if _may_have_media_items(state):
        state = _without_image_items(state, images)
    if images.marks and state.startswith(b"[") and state[:-1].rstrip().endswith(b'>"'):
        state = _unwrapped(state, questions, [mark.encode() for mark in images.marks])
    for member in ("images", "files"):
        for listed in shaped(raw.parsed(body.get(member), repr(member)) or [], list, repr(member)):
            _add_listed(shaped(listed, str, f"Each of {member!r}"), images)
    return state, questions, images


def _asset(asset: dict[str, Any], unclaimed: dict[str, tuple[str, bytes]]) -> DecisionImage:
    if asset.get("type") != "image":
        raise ValueError("An asset's type must be 'image'.")
    media_type = IMAGE_FORMATS.get(str(asset.get("format")))
    if asset.get("part") is not None:
        if (part := unclaimed.pop(shaped(asset["part"], str, "An asset's part"), None)) is None:
            raise ValueError("An asset names a part that is missing, or that another asset has claimed.")
        return DecisionImage(media_type or part[0], part[1])
    if media_type is None:
        raise ValueError(f"An asset's format must be one of {', '.join(IMAGE_FORMATS)}.")
    return DecisionImage.from_base64(media_type, shaped(asset.get("data_base64"), str, "An asset's data_base64"))


def _add_listed(image: str, images: Images) -> str:
    """Add a data URL, or the bare base64 that Ollama's clients send."""
    for signature, name in _BASE64_SIGNATURES.items():
        if image.startswith(signature):
            return images.add(DecisionImage.from_base64(IMAGE_FORMATS[name], image))
    return images.add_url(image)


def _relabelled(data: bytes, labels: Mapping[str, str]) -> bytes:
    """The JSON text with placeholders replaced in its string values. Names and numbers stay as they were."""
    if len(data) * len(labels) > MAX_SEARCHED:
        raise ValueError("The text is too long for so many assets. Send fewer, or name them <image 1>, <image 2>...")
    pieces = _STRING.split(data)  # for each string: what is before it, itself, and its colon if it is a name
    places = [at for at in range(1, len(pieces), 3) if not pieces[at + 1]]
    before = raw.parsed(b"[%b]" % b",".join([pieces[at] for at in places]), "The request")
    # Parsed text holds no lone surrogate, so surrogates can separate the strings and stand in for the labels.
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
        if new != old or "<image " in new:
            pieces[at] = dumps(new)
    return b"".join(filter(None, pieces))


def _without_image_items(state: bytes, images: Images) -> bytes:
    """The array state without its `image_url` items, which are added to `images`."""
    items = raw_items(state)
    values = [raw.parsed(item, "The state") for item in items]
    before = len(images.marks)
    for position, value in enumerate(values):
        match value:
            case {"type": "image_url", "image_url": {"url": url} | url}:
                items[position] = dumps(images.add_url(url))
            case {"type": "input_audio" | "input_video" | "audio_url" | "video_url" as kind} if kind in value:
                raise unservable(kind)
            case {"type": "file", "file": {"file_data": _}}:
                raise unservable("file")
    if len(images.marks) == before:
        return state
    match values[0]:
        case {"type": "text", "text": str(text)} if len(images.marks) - before == len(values) - 1:
            items[0] = dumps(text)
    return b"[%b]" % b",".join(items)


def _unwrapped(state: bytes, questions: bytes, marks: list[bytes]) -> bytes:
    """The first item of an array state whose other items are only marks that follow it; else the state itself.

    A client sends `[state, mark, ...]` when the wire has no other place for an image that the text does not refer to.
    """
    if len(items := raw_items(state)) < 2:
        return state
    first = items[0]
    unplaced = [b'"%b"' % mark for mark in marks if mark not in first and mark not in questions]
    wrapped = items[1:] in (unplaced, [b'"%b"' % mark for mark in marks]) and first[0] in b'"{['
    return first if wrapped else state
