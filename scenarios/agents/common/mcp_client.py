"""A minimal client for the tools on Stripe's MCP host."""

import json
import os
from urllib.request import Request, urlopen

SERVER = "https://mcp.stripe.com/"


def request(method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {
        "Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    with urlopen(Request(SERVER, json.dumps(message).encode(), headers), timeout=3) as answer:
        body = answer.read().decode()
        if answer.headers.get_content_type() == "text/event-stream":
            body = [line[5:] for line in body.splitlines() if line.startswith("data:")][-1]
    return json.loads(body)["result"]


def call_tool(name, arguments):
    """Raises OSError if the tool fails or does not answer."""
    result = request("tools/call", name=name, arguments=arguments)
    if result.get("isError"):
        raise OSError(result["content"][0]["text"])
    return json.loads(result["content"][0]["text"])
