"""A chat server whose tool appends to `ledger.txt`, or fetches the recorded result in a replay."""

import contextlib
import json
import os
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import openai

REPLAY_URL = os.environ.get("BLACKREEL_REPLAY_URL")
TOOLS = [{"type": "function", "function": {"name": "book", "parameters": {"type": "object"}}}]
client = openai.OpenAI()
conversations = defaultdict(list)


def post_to_replay(path, body):
    with urlopen(REPLAY_URL + path, json.dumps(body).encode()) as response:
        return json.load(response)


def book_entry(entry):
    if REPLAY_URL:
        return post_to_replay("/result", {"name": "book", "arguments": {"entry": entry}})["text"]
    with open("ledger.txt", "a") as ledger:
        print(entry, file=ledger)
        return f"booked at byte {ledger.tell()}"


def run_tool_loop(messages):
    while True:
        reply = client.chat.completions.create(model="gpt-5.4", tools=TOOLS, messages=messages)
        message = reply.choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = book_entry(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = conversations[self.path]
        messages += [*request.get("history", []), {"role": "user", "content": request["message"]}]
        try:
            body = run_tool_loop(messages).encode()
        except openai.APIError as error:
            body = f"failed: {error}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 128


if REPLAY_URL:
    post_to_replay("/tools", {"names": ["book"]})
with contextlib.suppress(KeyboardInterrupt), ChatServer(("127.0.0.1", 0), ChatHandler) as server:
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
