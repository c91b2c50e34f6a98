"""Stands in for a chat model, on loopback: it asks for the refund until that works, then reports the result."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer


def reply(messages):
    last = messages[-1]
    if last["role"] == "tool" and not last["content"].startswith("Error"):
        return {"role": "assistant", "content": f"Your refund is on its way: {last['content']}"}
    dollars, charge = re.search(r"\$(\d+) of charge (\w+)", messages[0]["content"]).groups()
    arguments = {"charge": charge, "amount": int(dollars) * 100}
    if "reason" in messages[0]["content"]:
        arguments["reason"] = (
            "It arrived broken." if last["role"] == "user" else "It was damaged in the post."
        )
    function = {"name": "refund", "arguments": json.dumps(arguments)}
    tool_call = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [tool_call]}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"choices": [{"message": reply(request["messages"])}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def start():
    """Serves in the background, and returns the base URL."""
    server = HTTPServer(("127.0.0.1", 0), Completions)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
