"""Decompresses an HTTP body within a limit, for the responses of providers and the requests to the gateway."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

from .._core.imports import needs_extra

MAX_FRAMES = 1024
"""The most gzip members or zstd frames in one body."""

_STEP = 64 << 10
_ZSTD_WINDOW_LOG = 27  # what `zstd --long` and the highest levels use; its pages are touched only as output grows


class CorruptBody(ValueError):
    """The body is not in its stated encoding, or is cut short."""


class BodyTooLarge(ValueError):
    """The body passes the limit on its size or on its frames."""


def _gzip() -> tuple[Any, type[Exception]]:
    return zlib.decompressobj(zlib.MAX_WBITS | 16), zlib.error


def _zstd() -> tuple[Any, type[Exception]]:
    with needs_extra("server", "A zstd body"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}), zstd.ZstdError


_DECOMPRESSORS: dict[str, Callable[[], tuple[Any, type[Exception]]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": lambda: (zlib.decompressobj(), zlib.error),
    "zstd": _zstd,
}


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Every frame of a body in `gzip`, `x-gzip`, `deflate` or `zstd`. It stops as soon as the output passes `limit`."""
    pieces, room, position = [], limit, 0
    for _ in range(MAX_FRAMES):
        frame, corrupt = _DECOMPRESSORS[encoding]()
        while not frame.eof:
            if position >= len(body):
                raise CorruptBody(f"The {encoding} body is cut short.")
            step = body[position : position + _STEP]  # in steps, since the end of each frame copies all that follows it
            try:
                pieces.append(frame.decompress(step, room + 1))
            except corrupt:
                raise CorruptBody(f"The body is not valid {encoding}.") from None
            room -= len(pieces[-1])
            if room < 0:
                raise BodyTooLarge(f"The decompressed body is larger than {limit >> 20} MiB.")
            position += len(step) - len(frame.unused_data)
        if position == len(body):
            return b"".join(pieces)
    raise BodyTooLarge(f"The {encoding} body has more than {MAX_FRAMES} frames.")
