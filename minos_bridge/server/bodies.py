"""Unpacks a request body within limits: its compression, its multipart framing and its JSON object."""

from codecs import BOM_UTF8

from .._core.imports import needs_extra
from ..providers.compression import BodyTooLarge, CorruptBody, decompress
from ..wires.served import raw
from ..wires.served.call import MAX_IMAGES, Parts
from .reply import Rejection

MAX_BODY_BYTES = 32 << 20
"""The largest request body, as sent and again after decompression."""

LARGE_BODY_BYTES = 128 << 10
"""The size above which any body is read on a thread, and may be refused for the bytes that others hold."""

_MANY_VALUES = 1000
_MULTIPART_STEP = 128 << 10


def is_slow_to_read(body: bytes) -> bool:
    """Whether the body is large, or has so many values that reading and answering it may take milliseconds."""
    return len(body) > LARGE_BODY_BYTES or body.count(b",") > _MANY_VALUES


def too_large() -> Rejection:
    """The rejection of a body past the limit."""
    return Rejection(413, f"The request body is larger than {MAX_BODY_BYTES >> 20} MiB.")


def decompressed(body: bytes, encoding: str, limit: int = MAX_BODY_BYTES) -> bytes:
    """The body without its `Content-Encoding`."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip", "zstd"):
        raise Rejection(415, "The Content-Encoding must be gzip or zstd.", accept_encoding="gzip, zstd")
    try:
        return decompress(body, encoding, limit)
    except (CorruptBody, BodyTooLarge) as error:
        raise Rejection(413 if isinstance(error, BodyTooLarge) else 400, str(error)) from None


def unpack(body: bytes, content_type: str) -> tuple[dict[str, bytes], Parts]:
    """The JSON text of each member of the request, and the request's multipart attachments."""
    parts: dict[str, tuple[str, bytes]] = {}
    if content_type[:10].lower() == "multipart/":
        parts = _multipart(body, content_type)
        if "request" not in parts:
            raise ValueError("A multipart body needs a part named 'request'.")
        body = parts.pop("request")[1]
    if raw.too_many_values(body):
        raise Rejection(413, f"The request has more than {raw.MAX_VALUES:,} JSON values.")
    return raw.members(body.removeprefix(BOM_UTF8), "The request body"), parts


def _multipart(body: bytes, content_type: str) -> dict[str, tuple[str, bytes]]:
    with needs_extra("server", "A multipart request body"):
        from python_multipart.multipart import MultipartParser, parse_options_header

    parts: dict[str, tuple[str, bytes]] = {}
    headers: dict[bytes, bytes] = {}
    name, value, data = bytearray(), bytearray(), bytearray()
    ended: list[bool] = []
    too_many = f"its parts need distinct names, and {MAX_IMAGES} at most may follow the request"

    def end_header() -> None:
        headers[bytes(name).lower()] = bytes(value)
        del name[:], value[:]

    def end_part() -> None:
        key = parse_options_header(headers.get(b"content-disposition"))[1].get(b"name", b"").decode()
        if key in parts or len(parts) > MAX_IMAGES:
            raise ValueError(too_many)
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
                "on_end": lambda: ended.append(True),
            },
        )
        # Older releases of the parser take seconds over megabytes of part headers, or of lines like a boundary.
        if body.count(b"\r\n--" + boundary) > 2 * MAX_IMAGES:
            raise ValueError(too_many)
        for start in range(0, len(body), _MULTIPART_STEP):
            if start - len(data) - sum(len(part) for _, part in parts.values()) > 2 * _MULTIPART_STEP:
                raise ValueError("its part headers are too long")
            parser.write(body[start : start + _MULTIPART_STEP])
        if not ended:
            raise ValueError("it is cut short")
    except ValueError as error:
        raise ValueError(f"The multipart body is malformed: {error}.") from None
    return parts
