"""A request body's layers, taken off within limits: its compression, its multipart framing, its JSON object."""

import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from .._core.imports import needs_extra
from ..wires.served import raw
from ..wires.served.call import MAX_IMAGES, Parts
from .reply import Rejection

MAX_BODY_BYTES = 32 << 20
"""The largest request body, as sent and again after decompression."""

MAX_FRAMES = 1024
"""The most gzip members or zstd frames in one body."""

_STEP = 64 << 10
_ZSTD_WINDOW_LOG = 27  # what `zstd --long` and the highest levels use; its pages are touched only as output grows


def too_large() -> Rejection:
    """The rejection of a body past the limit."""
    return Rejection(413, f"The request body is larger than {MAX_BODY_BYTES >> 20} MiB.")


def _gzip() -> tuple[Any, type[Exception]]:
    return zlib.decompressobj(zlib.MAX_WBITS | 16), zlib.error


def _zstd() -> tuple[Any, type[Exception]]:
    with needs_extra("server", "A zstd request body"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}), zstd.ZstdError


_DECOMPRESSORS: dict[str, Callable[[], tuple[Any, type[Exception]]]] = {"gzip": _gzip, "x-gzip": _gzip, "zstd": _zstd}


def decompressed(body: bytes, encoding: str) -> bytes:
    """The body without its `Content-Encoding`. A bomb is stopped as soon as its output passes the limit."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _DECOMPRESSORS:
        raise Rejection(415, "The Content-Encoding must be gzip or zstd.", accept_encoding="gzip, zstd")
    pieces, room, at = [], MAX_BODY_BYTES, 0
    for _ in range(MAX_FRAMES):
        frame, corrupt = _DECOMPRESSORS[encoding]()
        while not frame.eof:
            if at >= len(body):
                raise Rejection(400, f"The {encoding} body is cut short.")
            step = body[at : at + _STEP]  # in steps, since the end of each frame copies all that follows it
            try:
                pieces.append(frame.decompress(step, room + 1))
            except corrupt:
                raise Rejection(400, f"The body is not valid {encoding}.") from None
            room -= len(pieces[-1])
            if room < 0:
                raise too_large()
            at += len(step) - len(frame.unused_data)
        if at == len(body):
            return b"".join(pieces)
    raise Rejection(413, f"The {encoding} body has more than {MAX_FRAMES} frames.")


def opened(body: bytes, content_type: str, likely: bytes) -> tuple[dict[str, bytes], Parts]:
    """The members of the request's JSON object, and the attachments that came with it. See `raw.members`."""
    parts: dict[str, tuple[str, bytes]] = {}
    if content_type[:10].lower() == "multipart/":
        parts = _multipart(body, content_type)
        if "request" not in parts:
            raise ValueError("A multipart body needs a part named 'request'.")
        body = parts.pop("request")[1]
    if raw.too_many_values(body):
        raise Rejection(413, f"The request has more than {raw.MAX_VALUES:,} JSON values.")
    return raw.members(body.removeprefix(BOM_UTF8), "The request body", likely), parts


def _multipart(body: bytes, content_type: str) -> dict[str, tuple[str, bytes]]:
    with needs_extra("server", "A multipart request body"):
        from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

    parts: dict[str, tuple[str, bytes]] = {}
    headers: dict[bytes, bytes] = {}
    name, value, data = bytearray(), bytearray(), bytearray()

    def end_header() -> None:
        headers[bytes(name).lower()] = bytes(value)
        del name[:], value[:]

    def end_part() -> None:
        key = parse_options_header(headers.get(b"content-disposition"))[1].get(b"name", b"").decode()
        if key in parts or len(parts) > MAX_IMAGES:
            raise ValueError(f"its parts need distinct names, and {MAX_IMAGES} at most may follow the request")
        parts[key] = parse_options_header(headers.get(b"content-type"))[0].decode(), bytes(data)
        headers.clear()
        data.clear()

    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("its Content-Type has no boundary")
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda chunk, start, end: name.extend(chunk[start:end]),
                "on_header_value": lambda chunk, start, end: value.extend(chunk[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda chunk, start, end: data.extend(chunk[start:end]),
                "on_part_end": end_part,
            },
        )
        parser.write(body)
        if parser.state != MultipartState.END:
            raise ValueError("it is cut short")
    except ValueError as error:
        raise ValueError(f"The multipart body is malformed: {error}.") from None
    return parts
