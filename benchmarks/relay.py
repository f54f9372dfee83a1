"""The gateway's floor: an ASGI app that passes each body on with aiohttp, and reads none of them."""

import os
from functools import cache

import aiohttp


@cache
def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def app(scope, receive, send):
    """Relay one request to `RELAY_TO`."""
    headers = {"Content-Type": "application/json", "Authorization": "Bearer benchmark-key"}
    async with _session().post(_URL, data=(await receive())["body"], headers=headers) as response:
        body = await response.read()
    head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": head})
    await send({"type": "http.response.body", "body": body})


_URL = os.environ["RELAY_TO"]
