"""Small recordings, written as conversations."""

import json

from msgspec.structs import replace

from retrytrap.model.faults import Fault
from retrytrap.model.http import Request, json_response
from retrytrap.model.recording import Exchange, Header, Outcome, Recording
from retrytrap.providers import Providers
from retrytrap.replay import Replayer, ReplaySettings

FORM = "application/x-www-form-urlencoded"
REFUND = "charge=ch_test_200&amount=7500"


def post(path, body="", key="", *, host="api.stripe.com", kind=FORM, headers=()):
    if not isinstance(body, str | bytes):
        body, kind = json.dumps(body), "application/json"
    headers = [("Content-Type", kind), *([("Idempotency-Key", key)] if key else []), *headers]
    path, _, query = path.partition("?")
    body = body.encode() if isinstance(body, str) else body
    return Request(method="POST", host=host, path=path, query=query, headers=headers, body=body)


def get(target, host="api.stripe.com", headers=()):
    path, _, query = target.partition("?")
    return Request(method="GET", host=host, path=path, query=query, headers=list(headers))


def refund(key="", body=REFUND):
    return post("/v1/refunds", body, key)


def made(id, charge="ch_test_200"):
    return {
        "id": id,
        "object": "refund",
        "amount": 7500,
        "currency": "usd",
        "charge": charge,
        "payment_intent": charge.replace("ch_", "pi_"),
        "status": "succeeded",
    }


def listed(*ids):
    return {"object": "list", "data": [made(id) for id in ids], "has_more": False}


def ok(body, status=200, headers=()):
    return Outcome(answer=json_response(status, body, headers), delivered=True)


def again(body):
    return ok(body, headers=[("Idempotent-Replayed", "true")])


def lost(outcome, status=402, kind="status", when="after-commit"):
    shown = json_response(status, {"error": {"type": "api_error"}})
    return replace(outcome, shown=shown, fault=Fault(kind=kind, when=when, status=status))


def refused(status=502):
    return lost(Outcome(sent=False, delivered=True), status, when="before-commit")


def recording(*steps, **fields):
    """Each step is a request and its outcome. They do not overlap, unless an outcome has its own times."""
    exchanges = []
    for seq, (request, outcome) in enumerate(steps, 1):
        outcome = replace(outcome, answered=outcome.answered or seq + 0.25, ended=outcome.ended or seq + 0.5)
        exchanges.append(Exchange(seq=seq, started=float(seq), request=request, outcome=outcome))
    fields.setdefault("header", Header(id="recorded", world="twin"))
    return Recording(path="tape.cassette", exchanges=exchanges, **fields)


def replayer_of(*steps, foreign="", **settings):
    return Replayer(recording(*steps, foreign=foreign), Providers(), ReplaySettings(**settings))


def told(replayer, *requests):
    """What the agent learns from each request: "miss", "nothing", an error's status, or an object's id."""
    return [_word(replayer.play(request).outcome) for request in requests]


def _word(outcome):
    if outcome.problem and outcome.problem.kind == "miss":
        return "miss"
    if outcome.seen is None:
        return "nothing"
    if outcome.seen.status >= 400:
        return outcome.seen.status
    body = outcome.seen.json()
    return [item["id"] for item in body["data"]] if "data" in body else body["id"]


def why(replayer, request):
    return replayer.play(request).outcome.problem.text
