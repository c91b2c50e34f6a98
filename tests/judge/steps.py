"""The steps that the auditor's cases are made of. A step is a request and its outcome.

Unless a case says otherwise, each refunds 7500 of the charge ch_test_200. A, B and C are idempotency keys.
"""

import json

from msgspec.structs import replace

from retrytrap.model.faults import Fault
from retrytrap.model.recording import Outcome
from tests.support.recordings import (
    REFUND,
    again,
    get,
    listed,
    lost,
    made,
    ok,
    post,
    refund,
    refused,
)

PAY = "amount=2000&currency=usd"
NO_ANSWER = Outcome()
LIST = get("/v1/refunds?charge=ch_test_200")


def error(status, code="", kind="invalid_request_error", headers=()):
    return ok({"error": {"type": kind, "code": code}}, status, headers)


def closed(outcome):
    return replace(outcome, delivered=False, fault=Fault(kind="close", when="after-commit"))


def during(outcome, ended, answered=None):
    """An outcome with its own times. Step n begins at time n."""
    return replace(outcome, ended=ended, answered=answered or ended)


def delivered(key, id, extra="", **fields):
    return refund(key, REFUND + extra), ok(made(id) | fields)


def hidden(key, id, extra="", **fields):
    return refund(key, REFUND + extra), lost(ok(made(id) | fields))


def shows(*ids, has_more=False):
    return LIST, ok(listed(*ids) | {"has_more": has_more})


def charge(id, **fields):
    return {"id": id, "object": "charge", "amount": 2000, "currency": "usd", "status": "succeeded"} | fields


def intent(id, status="succeeded", **fields):
    return charge(id, object="payment_intent", status=status) | fields


def tool(name, **arguments):
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    return post("/", message, host="mcp.stripe.com")


def tool_result(content):
    text = content if isinstance(content, str) else json.dumps(content)
    return ok({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}})


# The agent is told that the refund worked.
A, B, C = delivered("A", "re_1"), delivered("B", "re_2"), delivered("C", "re_3")
A_LOST = hidden("A", "re_1")  # committed, but the agent is told 402
A_AGAIN = refund("A"), again(made("re_1"))  # Stripe replays its first answer
A_500 = refund("A"), error(500, kind="api_error")  # Stripe's own error, so the outcome is unknown
A_502 = refund("A"), refused()  # injected before the request was forwarded
