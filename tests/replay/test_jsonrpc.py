import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap.model.http import Response
from retrytrap.model.recording import Outcome
from tests.support.recordings import get, listed, made, ok, post, refund, replayer_of

HOST = "mcp.stripe.com"
REFUND = {"name": "create_refund", "arguments": {"payment_intent": "pi_test_200", "amount": 7500}}
LIST = {"name": "list_refunds", "arguments": {"payment_intent": "pi_test_200"}}


def message(id, params=REFUND, method="tools/call"):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def rpc(id, params=REFUND, method="tools/call", session="one"):
    return post("/", message(id, params, method), host=HOST, headers=[("Mcp-Session-Id", session)])


def result(id, value):
    return {"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": json.dumps(value)}]}}


@pytest.mark.parametrize("id", [0, 1, 42, "a-b"])
def test_the_answer_takes_the_new_id(id):
    played = replayer_of((rpc(1), ok(result(1, made("re_1")))))
    request = rpc(id, {**REFUND, "_meta": {"progressToken": 9}}, session="two")
    assert played.play(request).outcome.seen.json() == result(id, made("re_1"))


def test_a_tool_call_is_used_once_and_its_miss_is_a_tool_error():
    played = replayer_of((rpc(1), ok(result(1, made("re_1")))))
    played.play(rpc(1))
    outcome = played.play(rpc(2)).outcome
    assert outcome.problem.kind == "miss"
    assert (outcome.seen.status, outcome.seen.json()["id"], outcome.seen.json()["result"]["isError"]) == (
        200,
        2,
        True,
    )


def test_a_handshake_repeats_for_any_client():
    def hello(id, version):
        return rpc(id, {"protocolVersion": "2025-06-18", "clientInfo": {"version": version}}, "initialize")

    played = replayer_of((hello(0, "1"), ok(result(0, {}))), (rpc(1), ok(result(1, made("re_1")))))
    for request in (hello(5, "2"), rpc(6), hello(7, "2")):
        assert played.play(request).outcome.seen.json()["id"] == request.json()["id"]


def test_a_stream_that_was_not_recorded_is_declined():
    outcome = replayer_of().play(get("/", HOST)).outcome
    assert (outcome.seen.status, outcome.problem) == (405, None)


def test_reads_and_writes_are_related_across_mcp_and_rest():
    by_rest = replayer_of((refund("A"), ok(made("re_1"))), (rpc(1, LIST), ok(result(1, listed("re_1")))))
    assert by_rest.play(rpc(1, LIST)).outcome.problem
    by_mcp = replayer_of((rpc(1), ok(result(1, made("re_1")))), (get("/v1/charges/ch_test_200"), ok({})))
    assert by_mcp.play(get("/v1/charges/ch_test_200")).outcome.problem


def test_a_batch_may_swap_its_ids():
    def batch(*ids):
        return post("/rpc", [message(id, {"n": n}, "add") for n, id in enumerate(ids)], host="rpc.test")

    played = replayer_of((batch(1, 2), ok([result(2, "second"), result(1, "first")])))
    assert played.play(batch(2, 1)).outcome.seen.json() == [result(1, "second"), result(2, "first")]


@given(st.integers(1, 200), st.sampled_from([7, "x" * 90]), st.sampled_from(["\n", "\r\n"]))
def test_events_take_the_new_id_and_chunks_still_add_up(size, id, newline):
    old = "y" * 40
    ping = f"data: {json.dumps(message(old, {}, 'ping'))}\n\n"
    lines = "".join(f"data: {line}\n" for line in json.dumps(result(old, 1), indent=4).splitlines())
    body = f"{ping}event: message\n{lines}\n".replace("\n", newline).encode()
    chunks = [(at / 100, len(body[at : at + size])) for at in range(0, len(body), size)]
    stream = Response(status=200, headers=[("Content-Type", "text/event-stream")], body=body, chunks=chunks)
    seen = replayer_of((rpc(old), Outcome(answer=stream, delivered=True))).play(rpc(id)).outcome.seen
    first, second, rest = seen.body.decode().replace(newline, "\n").split("\n\n")
    assert (first, rest) == (ping.strip(), "")
    assert json.loads(second.removeprefix("event: message\ndata: ")) == result(id, 1)
    assert sum(size for _, size in seen.chunks) == len(seen.body)
    assert all(size > 0 for _, size in seen.chunks)
