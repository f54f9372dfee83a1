"""httpx, which the openrouter SDK is built on."""

import httpx

from .in_process import InProcess


class HttpxTransport(InProcess, httpx.BaseTransport, httpx.AsyncBaseTransport):
    """The `transport=` of an `httpx.Client` or `httpx.AsyncClient` whose decision calls a pipeline answers."""

    _library = httpx
