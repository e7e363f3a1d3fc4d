"""A small threaded HTTP server on 127.0.0.1 that starts and stops at once."""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from .steps import Drop, Pause

Answer = tuple[int, Mapping[str, str], Iterable[bytes | Pause | Drop]]
"""A status, headers and a body. Each `bytes` is sent as it comes."""


class LoopbackServer:
    def __init__(self, answer: Callable[[str, dict[str, str], bytes], Answer]) -> None:
        self.answer = answer
        self.stopping = threading.Event()
        self.connections: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}"
        self._thread = threading.Thread(target=self._accept, name="scripted-model", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.stopping.set()
        with suppress(OSError):
            socket.create_connection(self._address).close()  # Wakes `accept`, where socketserver would poll.
        self._thread.join()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener:
            while not self.stopping.is_set():
                with suppress(ConnectionError):
                    connection, peer = self._listener.accept()
                    self.connections.add(connection)
                    threading.Thread(target=self._serve, args=(connection, peer), daemon=True).start()

    def _serve(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        with connection, suppress(OSError):  # A client may hang up at any point.
            _Handler(connection, peer, self)  # type: ignore[arg-type]
        self.connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LoopbackServer  # type: ignore[assignment]

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        self.close_connection = True
        if len(body) < length:
            return
        status, headers, frames = self.server.answer(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.send_response_only(status)
        for name, value in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for frame in frames:
            if isinstance(frame, Pause):
                self._wait(frame.until)
            if isinstance(frame, Drop) or self.server.stopping.is_set():
                return
            if frame and isinstance(frame, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))
        self.wfile.write(b"0\r\n\r\n")
        self.close_connection = False

    do_GET = do_POST

    def _wait(self, until: threading.Event | float) -> None:
        if isinstance(until, threading.Event):
            while not until.wait(0.2) and not self.server.stopping.is_set():
                pass
        else:
            self.server.stopping.wait(until)
