"""A chat server. A POST to /NAME appends a user message to the conversation NAME."""

import contextlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
from anthropic_agent import run_tool_loop

client = anthropic.Anthropic()
conversations = defaultdict(list)


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = self.rfile.read(int(self.headers["Content-Length"])).decode()
        messages = conversations[self.path]
        messages.append({"role": "user", "content": prompt})
        body = run_tool_loop(client, messages).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


with (
    contextlib.suppress(KeyboardInterrupt),
    ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server,
):
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
