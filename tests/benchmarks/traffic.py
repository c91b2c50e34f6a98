"""The benchmarks' traffic: refunds of 100 bytes with answers of about 1 kB, and a conversation with a model."""

import hashlib
import json
import uuid

from retrytrap.cassette.journal import Journal
from retrytrap.model.faults import Fault
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Header, Outcome

UNSET = """customer customer_account description failure_balance_transaction failure_reason instructions_email
next_action pending_reason presentment_details receipt_number
source_transfer_reversal transfer_reversal payment_method""".split()  # noqa: SIM905


def form(n):
    return f"charge=ch_3Q{n:022}&amount=7500&reason=requested_by_customer&metadata[ticket]={n:07}".encode()


def request_headers(n):
    return [
        ("Authorization", "Bearer sk_test_REDACTEDabcdefghijklmnop"),
        ("Content-Type", "application/x-www-form-urlencoded"),
        ("Idempotency-Key", str(uuid.UUID(int=n))),
        ("User-Agent", "Stripe/v1 PythonBindings/17.2.0"),
    ]


def answer(n, id=None):
    card = {
        "reference": f"{n:016}",
        "reference_status": "pending",
        "reference_type": "acquirer_reference_number",
        "type": "refund",
    }
    refund = {
        "id": f"re_3Q{n if id is None else id:022}",
        "object": "refund",
        "amount": 7500,
        "balance_transaction": f"txn_3Q{n:022}",
        "charge": f"ch_3Q{n:022}",
        "created": 1_800_000_000 + n,
        "currency": "usd",
        "destination_details": {"card": card, "type": "card"},
        "metadata": {"ticket": f"{n:07}"},
        "payment_intent": f"pi_3Q{n:022}",
        "reason": "requested_by_customer",
        "status": "succeeded",
    }
    return json.dumps(refund | dict.fromkeys(UNSET), indent=2).encode()


def answer_headers(n):
    return [
        ("Content-Type", "application/json"),
        ("Request-Id", f"req_{n:014}"),
        ("Stripe-Version", "2025-03-31.basil"),
    ]


def model_message(turn):
    function = {"name": "look_up", "arguments": json.dumps({"ticket": turn})}
    call = {"id": f"call_{turn:024}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def model_answer(turn):
    choice = {"index": 0, "message": model_message(turn), "finish_reason": "tool_calls"}
    return json.dumps(
        {"id": f"chatcmpl-{turn:024}", "object": "chat.completion", "choices": [choice]}
    ).encode()


def model_requests():
    """200 turns. Each repeats the history, and adds 1 kB: a tool call, and a result that holds a new secret."""
    headers = [("Authorization", "Bearer dummy"), ("Content-Type", "application/json")]
    messages = [{"role": "user", "content": "Go through the open tickets."}]
    for turn in range(200):
        yield "/v1/chat/completions", headers, json.dumps({"model": "gpt-4o", "messages": messages}).encode()
        result = {
            "ticket": turn,
            "access_token": hashlib.sha256(b"%d" % turn).hexdigest()[:40],
            "text": f"Order {turn} came late: the customer wrote in, and asks for part of the price back. "
            * 8,
        }
        reply = {"role": "tool", "tool_call_id": f"call_{turn:024}", "content": json.dumps(result)}
        messages += [model_message(turn), reply]


def write_cassette(path, count, *, incidents=False):
    """With incidents, every fourth exchange is a read, and one refund in a thousand is lost and repeated."""
    journal = Journal(path, Header(id=path.name, world="live"))
    for n in range(count):
        subject = n - 1 if incidents and n % 1000 == 1 else n
        request = Request(
            method="POST",
            host="api.stripe.com",
            path="/v1/refunds",
            headers=request_headers(n),
            body=form(subject),
        )
        body = answer(subject, n)
        if incidents and n % 4 == 3:
            request = Request(
                method="GET",
                host=request.host,
                path=f"/v1/refunds/re_3Q{n - 1:022}",
                headers=request.headers[:1],
            )
            body = answer(n - 1)
        outcome = Outcome(
            answer=Response(status=200, headers=answer_headers(n), body=body),
            delivered=True,
            answered=n + 1.1,
            ended=n + 1.2,
        )
        if incidents and n % 1000 == 0:
            outcome.delivered, outcome.fault = False, Fault(kind="close", when="after-commit")
        journal.outcome(journal.request(request, n + 1.0).seq, outcome)
    journal.close()
    return path
