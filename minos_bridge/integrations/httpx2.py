"""httpx2, which typesafe-sdk, openai, pydantic-ai and langchain-typesafe are built on."""

import httpx2

from .in_process import InProcess


class Httpx2Transport(InProcess, httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """The `transport=` of an `httpx2.Client` or `httpx2.AsyncClient` whose decision calls a pipeline answers."""

    _library = httpx2
