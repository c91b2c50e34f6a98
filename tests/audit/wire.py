"""The words in which the auditor's cases are written."""

import json

from msgspec.structs import replace

from retrytrap.audit import AuditSettings, audit
from retrytrap.model.faults import Fault
from retrytrap.model.recording import Declared, Header, Outcome
from retrytrap.providers import Providers
from tests.support.recordings import REFUND, get, listed, lost, made, ok, post, recording, refund

TICKETS = AuditSettings(id_fields=["ticket"])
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
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    return post("/", call, host="mcp.stripe.com")


def tool_result(content):
    text = content if isinstance(content, str) else json.dumps(content)
    return ok({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}})


def cassette(*steps, id="one", world="live", declared=None, at=0, **fields):
    effects = declared and [Declared(operation="refund", target="ch_test_200", amount=7500, count=declared)]
    found = recording(*steps, header=Header(id=id, world=world, declared=effects, **fields))
    for exchange in found.exchanges:
        exchange.started += at
        exchange.outcome.ended += at
    return found


def findings(*recordings, settings=TICKETS, providers=None):
    return audit(recordings, providers or Providers(), settings).findings


def verdict(*steps, **fields):
    return verdict_of(cassette(*steps, **fields))


def verdict_of(*recordings):
    return " and ".join(finding.kind for finding in findings(*recordings)) or "clean"
