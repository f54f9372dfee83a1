"""The storm's two System One providers. They print their addresses, and serve until standard input closes."""

import asyncio
import contextlib
import json
import socket
import struct
import sys
from functools import partial
from hashlib import sha256

FAULTS = ("429", "529", "reset", "stall", "HTML", "cut body")
FAULT_SHARE = 0.3


def probability(state: str) -> float:
    """The right answer, which differs from state to state."""
    return int.from_bytes(sha256(state.encode()).digest()[:4]) / 2**32


def fault(state: str, attempt: int) -> str | None:
    """What the first provider does to this attempt. It is the same in every run."""
    draw = probability(f"{attempt} {state}")
    return FAULTS[int(draw / FAULT_SHARE * len(FAULTS))] if draw < FAULT_SHARE else None


def _reply(status: str, body: bytes, headers: str = "content-type: application/json") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


_FAILURES = {
    "429": _reply("429 Too Many Requests", b"{}", "content-type: application/json\r\nretry-after-ms: 20"),
    "529": _reply("529 Overloaded", b'{"error": "Overloaded."}'),
    "HTML": _reply("200 OK", b"<html><h1>Down for maintenance</h1></html>", "content-type: text/html"),
    "stall": b"",
}


async def _serve(faulty: bool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
        while True:
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
            headers = dict(line.split(": ", 1) for line in lines[1:-1])
            state = json.loads(await reader.readexactly(int(headers["content-length"])))["state"]
            body = {"id": state, "answers": {"urgent": {"type": "noul", "noul": probability(state)}}}
            answer = _reply("200 OK", json.dumps(body).encode())
            match fault(state, int(headers.get("x-typesafe-retry-count", 0))) if faulty else None:
                case None:
                    writer.write(answer)
                case "reset":  # closing with no linger sends RST
                    linger = struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                    return
                case "cut body":
                    writer.write(answer[:-20])
                    return
                case name:
                    writer.write(_FAILURES[name])


async def _main() -> None:
    servers = [
        await asyncio.start_server(partial(_serve, faulty), "127.0.0.1", 0, backlog=4096) for faulty in (True, False)
    ]
    print(*(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_main())
