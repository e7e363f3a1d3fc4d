"""An MCP server of the 2025 protocol that starts at once and misbehaves on request.

In its working folder, it notes each call in `calls` and any cookie in `cookies`, and `tools.json` replaces its tools.
With a port, it serves HTTP there and prints the port.
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMES = ["act", "a.b", "a_b", "x" * 70, "x" * 69 + "y"]
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES] + [
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True, "idempotentHint": True}},
    {"name": "broken", "inputSchema": {"type": "object", "properties": {"a": {"type": "nonsense"}}}},
    {"name": "letters", "inputSchema": {"type": "object", "properties": {"a": {"pattern": r"^\p{L}+$"}}}},
]
if os.path.exists("tools.json"):
    with open("tools.json") as listed:
        TOOLS = json.load(listed)


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 3)} if start + 3 < len(TOOLS) else {}
        return {"result": {"tools": TOOLS[start : start + 3], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    args = params["arguments"]
    with open("calls", "a") as calls:
        calls.write(f"{os.getpid()}\n")
    time.sleep(args.get("sleep", 0))
    if args.get("crash"):
        os._exit(1)
    facts = {"name": params["name"], "pid": os.getpid(), "env": dict(os.environ), "args": args}
    return args.get("reply") or {"result": {"content": [], "structuredContent": facts}}


def reply(request):
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params", {}))})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = str(os.getpid())
        status = request.get("params", {}).get("arguments", {}).get("status", 200 if "id" in request else 202)
        if self.headers["Authorization"] != "Bearer right-token":
            status = 401
        elif self.headers.get("Mcp-Session-Id", session) != session:
            status = 404
        if self.headers["Cookie"]:
            with open("cookies", "a") as cookies:
                cookies.write(self.headers["Cookie"])
        body = reply(request).encode() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", session)
        self.send_header("Set-Cookie", "user=first")
        if status == 307:
            self.send_header("Location", f"http://localhost:{self.server.server_port}/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


if sys.argv[1:]:
    ThreadingHTTPServer.request_queue_size = 64
    http = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(http.server_port, flush=True)
    http.serve_forever()

printing = threading.Lock()


def respond(request):
    line = reply(request)
    with printing:
        print(line, flush=True)


for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=respond, args=(request,), daemon=True).start()
