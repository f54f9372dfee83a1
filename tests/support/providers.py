"""Fixtures for tests of `connect`."""

import os

import httpx
import httpx2
import pytest

from minos_bridge import connect
from tests.support.http_stub import HttpStub
from tests.support.wire_cases import CASES, valid_body

KEY = "sk-live-0123456789abcdef"
NEEDS = {
    "cloudflare": {"account_id": "acct"},
    "ollama": {"model": "m"},
    "vllm": {"model": "m"},
    "systemone": {"base_url": "http://localhost:9"},
}
TRANSPORTS = {
    "aiohttp": lambda: None,
    "httpx-async": httpx.AsyncClient,
    "httpx-sync": httpx.Client,
    "httpx2-async": httpx2.AsyncClient,
    "httpx2-sync": httpx2.Client,
}
_PREFIXES = ("TYPESAFE_", "OPENAI_", "OPENROUTER_", "AI_GATEWAY_", "CLOUDFLARE_", "GEMINI_", "GOOGLE_", "OLLAMA_")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No key, server, proxy or CA bundle of the developer's own."""
    for name in [*os.environ]:
        if name.startswith((*_PREFIXES, "SSL_CERT_")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)


@pytest.fixture
def stub():
    with HttpStub() as server:
        yield server


def mocked(provider, **options):
    """A client whose requests reach only the list that comes with it."""
    sent = []

    def answer(request):
        sent.append(request)
        listing = request.method == "GET"
        return httpx.Response(
            200, json={"data": []} if listing else valid_body(provider if provider in CASES else "systemone")
        )

    lent = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    return connect(provider, **{"api_key": KEY, "http_client": lent} | NEEDS.get(provider, {}) | options), sent


_lent = {}


@pytest.fixture(params=TRANSPORTS)
def client_for(request, stub):
    """Builds clients of the stub, with no retries, over each transport in turn."""
    if request.param not in _lent:  # an httpx client is slow to build, and ours never change it
        _lent[request.param] = TRANSPORTS[request.param]()
    built = []

    def build(provider="systemone", **options):
        defaults = {"base_url": stub.url, "api_key": KEY, "max_retries": 0, "http_client": _lent[request.param]}
        built.append(connect(provider, **defaults | options))
        return built[-1]

    build.transport = request.param
    yield build
    for client in built:
        client.close()
