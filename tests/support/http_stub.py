"""A scriptable HTTP server on loopback. It runs in threads, so it serves any event loop, thread or child process."""

import contextlib
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from http.client import parse_headers


@dataclass
class Received:
    """One request. `connection` counts the stub's connections from 0, and `turn` the requests on this one."""

    method: str
    path: str
    headers: dict
    body: bytes
    connection: int
    turn: int
    socket: socket.socket

    @property
    def json(self):
        return json.loads(self.body)

    def wait_for_close(self):
        """Block until the client closes the connection."""
        with contextlib.suppress(OSError):
            self.socket.recv(1)


def reply(body=b"", status=200, headers=None):
    """The bytes of a response. A body that is not bytes or text is sent as JSON."""
    headers = dict(headers or {})
    if not isinstance(body, bytes | str):
        body = json.dumps(body, ensure_ascii=False)
        headers.setdefault("content-type", "application/json")
    body = body.encode() if isinstance(body, str) else body
    phrase = HTTPStatus(status).phrase if status in set(HTTPStatus) else "Status"
    lines = [f"HTTP/1.1 {status} {phrase}", f"content-length: {len(body)}", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def system_one_answers(questions):
    """Valid answers to questions in System One form: 0.75 for a Noul, and otherwise the first option or level."""

    def answer(question):
        if question["type"] == "noul":
            return {"type": "noul", "noul": 0.75}
        is_choice = question["type"] == "choice"
        keys = [*question["criteria"]] if is_choice else [*map(str, range(len(question["criteria"])))]
        own = {"choice": keys[0]} if is_choice else {"score": 0.0, "legend": dict(enumerate(question["criteria"]))}
        probabilities = {key: float(key == keys[0]) for key in keys}
        return {"type": question["type"], "confidence": 1.0, "probabilities": probabilities, **own}

    return {key: answer(question) for key, question in questions.items()}


def answer_system_one(received):
    """Answers any System One request. The response's id is the state, when that is text."""
    sent = received.json
    return reply(
        {
            "model": sent.get("model", "stub"),
            "id": sent["state"][:80] if isinstance(sent["state"], str) else None,
            "answers": system_one_answers(sent["questions"]),
            "usage": {"input_tokens": 10, "output_tokens": 1},
        }
    )


class HttpStub:
    """`with HttpStub() as stub:` serves at `stub.url`, and lists what it got in `stub.requests`.

    Each request takes the next step given to `script`, and then `default`. A step is the bytes to send, None to
    close the connection, or a function from the `Received` to either.
    """

    def __init__(self, default=answer_system_one, ssl_context=None):
        self.default = default
        self.requests = []
        self._steps = deque()
        self._ssl_context = ssl_context
        self._sockets = []
        self._threads = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"

    def script(self, *steps):
        self._steps.extend(steps)

    @property
    def connections(self):
        """How many connections were ever accepted."""
        return len(self._sockets)

    @property
    def open_connections(self):
        return sum(thread.is_alive() for thread in self._threads)

    def drop_connections(self):
        """Close every connection, as a server does with idle ones."""
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exception):
        listener, self._listener = self._listener, None
        socket.create_connection(("127.0.0.1", self.port)).close()  # wakes the acceptor on every platform
        self._acceptor.join()
        listener.close()
        self.drop_connections()

    def _accept(self):
        while (listener := self._listener) is not None:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._ssl_context:
                connection = self._ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
            thread = threading.Thread(target=self._serve, args=(connection, len(self._sockets)), daemon=True)
            self._sockets.append(connection)
            thread.start()
            self._threads.append(thread)

    def _serve(self, connection, number):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            turn = 0
            while line := stream.readline():
                method, path, _ = line.decode("latin-1").split(" ")
                headers = {name.lower(): value for name, value in parse_headers(stream).items()}
                body = stream.read(int(headers.get("content-length", 0)))
                received = Received(method, path, headers, body, number, turn, connection)
                self.requests.append(received)
                step = self._steps.popleft() if self._steps else self.default
                if (answer := step(received) if callable(step) else step) is None:
                    return
                connection.sendall(answer)
                turn += 1
