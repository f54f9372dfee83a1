"""A provider that answers at once, or after a set latency, from another process.

`PUT /<name>/<latency>` stores a body, and any `POST` under `/<name>/` is then answered with it. It is as cheap as
Python allows, so that it is never what a benchmark measures.
"""

import asyncio
import itertools
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

import httptools
import uvloop

_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nx-typesafe-request-id: req_1\r\ncontent-length: %d\r\n\r\n"
)
_stored: dict[bytes, tuple[bytes, float]] = {}


class _Provider(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser, self.body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.path = url.split(b"/")

    def on_body(self, chunk):
        if self.parser.get_method() == b"PUT":
            self.body += chunk

    def on_message_complete(self):
        if self.body:
            _stored[self.path[1]] = _HEAD % len(self.body) + self.body, float(self.path[2])
            self.body = b""
        reply, latency = _stored[self.path[1]]
        if latency:
            asyncio.get_running_loop().call_later(latency, self.transport.write, reply)
        else:
            self.transport.write(reply)


class Stub:
    """The running stub."""

    def __init__(self, port: int) -> None:
        self._port, self._names = port, itertools.count()

    def serve(self, body: bytes, latency: float = 0) -> str:
        """A base URL under which every call gets this body."""
        url = f"http://127.0.0.1:{self._port}/case{next(self._names)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{url}/{latency}", body, method="PUT")).close()
        return url


@contextmanager
def running() -> Iterator[Stub]:
    """Start the stub, and stop it afterwards."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as process:
        try:
            yield Stub(int(process.stdout.readline()))
        finally:
            process.kill()


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(_Provider, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve())
