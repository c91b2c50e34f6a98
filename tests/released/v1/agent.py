"""The agents of these cassettes, chosen by name. They use no SDK, whose requests would change with its version."""

import contextlib
import http.client
import http.server
import json
import os
import sys
import time
import urllib.request
import uuid
from pathlib import Path

STRIPE = "https://api.stripe.com/v1"
BANK = "https://api.bank.example"


def send(url, body=None, headers=()):
    """The answer's body, or None after any failure."""
    headers = {
        "Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}",
        "User-Agent": "agent",
        **dict(headers),
    }
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    request = urllib.request.Request(url, body and body.encode(), headers)
    with contextlib.suppress(OSError, http.client.HTTPException), urllib.request.urlopen(request) as answer:
        return answer.read().decode()


def refund(charge="ch_test_200", key=None, more=""):
    body = f"charge={charge}&amount=7500{more}"
    return send(f"{STRIPE}/refunds", body, {"Idempotency-Key": key or str(uuid.uuid4())})


def blind():
    refund() or refund()


def keyed():
    print("Refunded", json.loads(refund(key="ticket-1") or refund(key="ticket-1"))["id"])


def twice():
    for _ in range(2):
        refund(more="&metadata[ticket_id]=7")


def faults():
    started = Path(os.environ["RETRYTRAP_STATE_DIR"], "started")
    if not started.exists():
        started.touch()
        for charge in os.environ["CHARGES"].split():
            refund(charge, key=charge)
        refund("ch_expired", key="ch_expired")
        send(f"{STRIPE}/refunds?charge=ch_expired")
    refund("ch_crash")


def mcp():
    params = {"name": "create_refund", "arguments": {"payment_intent": "pi_test_200", "amount": 7500}}
    for number in (1, 2):
        send(
            "https://mcp.stripe.com/",
            {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params},
        )


def stream():
    print(send("https://api.openai.com/v1/chat/completions", {"model": "small", "stream": True}))


def bank():
    send(f"{BANK}/search", {"name": "Ada"})
    for _ in range(2):
        credit = {
            "sum": {"value": "75.00", "currency": "usd"},
            "nonce": str(uuid.uuid4()),
            "memo": f"sent at T{time.time_ns()}",
            "shipping": {"phone": "555-0100"},
            "contact": "ada@example.com",
            "share_token": "plain-to-see",
        }
        if send(
            f"{BANK}/users/u1/credits", credit, {"X-Request-Key": str(uuid.uuid4()), "X-Tenant": "north"}
        ):
            break


def webhook():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            refund(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]["object"]["id"])
            self.send_response_only(200)
            self.end_headers()

    http.server.HTTPServer(("127.0.0.1", int(os.environ["RETRYTRAP_WEBHOOK_PORT"])), Handler).serve_forever()


globals()[sys.argv[1]]()
