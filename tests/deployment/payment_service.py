"""A payment service on loopback, for activities/payments.py."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class PaymentService(ThreadingHTTPServer):
    """It records each request for a refund, and answers as the test has set it to."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refunds = []
        self.reply = (200, '{"refund": "R1"}')
        """A status and a body, or `None` to hang up."""
        self.may_reply = threading.Event()
        self.may_reply.set()
        self.look_up = lambda key: []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.may_reply.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.refunds.append((self.path, self.headers["idempotency-key"], body))
        self.server.may_reply.wait()
        if self.server.reply:
            self._send(*self.server.reply)

    def do_GET(self):
        (key,) = parse_qs(urlsplit(self.path).query)["idempotency_key"]
        self._send(200, json.dumps(self.server.look_up(key)))

    def _send(self, status, text):
        with suppress(ConnectionError):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(text.encode())
