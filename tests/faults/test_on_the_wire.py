"""Each fault, as a client meets it on the wire."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from retrytrap.model.errors import InputError
from tests.support.proxy import SEED, TRANSPORTS, refund

LIST = "/v1/refunds?charge=ch_test_200"


def faulty(fault):
    return f"{SEED}faults: [{{match: refund, {fault}}}]"


def met(client, key="A"):
    """What the client makes of a refund."""
    try:
        answer = refund(client, key)
        return answer.json()["object"] if answer.status_code == 200 else answer.status_code
    except httpx.TransportError:
        return "broken"
    except ValueError:
        return "unreadable"


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("fault", "first", "again", "refunds"),
    [
        ("status: 402, when: after-commit", 402, "refund", 1),
        ("status: 502, when: after-commit", 502, "refund", 1),
        ("status: 502, attempt: always", 502, 502, 0),
        ("kind: close, when: after-commit", "broken", "refund", 1),
        ("kind: reset, attempt: 1-2", "broken", "broken", 0),
        ("kind: hang, seconds: 0.05, when: after-commit", "broken", "refund", 1),
        ("kind: delay, seconds: 0.05", "refund", "refund", 1),
        ("kind: timeout, seconds: 0.05", "refund", "refund", 1),
        ("kind: race, seconds: 0.05", "refund", "refund", 1),
        ("kind: redeliver", "refund", "refund", 1),
        ("kind: truncate", "broken", "refund", 1),
        ("kind: garble", "unreadable", "refund", 1),
        ("kind: drip, seconds: 0.05", "refund", "refund", 1),
        ("kind: stored-500", 500, 500, 1),
        ("kind: stored-500, when: before-commit", 500, 500, 0),
        ("kind: in-flight", "broken", 409, 1),
        ("kind: late-commit", 504, 409, 1),
    ],
)
def test_a_fault_and_its_replay(proxy, transport, fault, first, again, refunds):
    live = proxy(faulty(fault))
    assert [met(live.client(transport)) for _ in range(2)] == [first, again]
    recording = live.recording()
    assert len(live.refunds()) == refunds
    assert recording.exchanges[0].outcome.fault
    replay = proxy(replay=recording)
    assert [met(replay.client(transport), "other") for _ in range(2)] == [first, again]
    assert (live.report().findings, replay.report().findings) == ([], [])


@pytest.mark.parametrize(
    ("kind", "error"), [("reset", httpx.ReadError), ("close", httpx.RemoteProtocolError)]
)
def test_a_reset_is_not_a_close(proxy, kind, error):
    with pytest.raises(error):
        refund(proxy(faulty(f"kind: {kind}")).client("direct"))


def test_a_status_comes_with_its_body_and_headers(proxy):
    answer = refund(proxy(faulty("status: 429, headers: {Stripe-Should-Retry: true}")).client())
    assert (answer.json()["error"]["code"], answer.headers["stripe-should-retry"]) == ("lock_timeout", "true")
    assert refund(proxy(faulty("status: 418, body: tea")).client()).text == "tea"


def test_a_late_commit_lands_after_the_next_read(proxy):
    session = proxy(faulty("kind: late-commit"))
    client = session.client()
    assert (met(client), client.get(LIST).json()["data"], met(client, "B")) == (504, [], "refund")
    [finding] = session.report().findings
    assert (finding.kind, finding.plausible) == ("duplicate", True)
    assert "did not show the first" in finding.cause


def test_a_stale_read_lacks_the_last_write(proxy):
    client = proxy(f"{SEED}faults: [{{match: GET /v1/refunds, kind: stale-read}}]").client()
    refund(client)
    assert [len(client.get(LIST).json()["data"]) for _ in range(2)] == [0, 1]


def test_an_expired_key_runs_anew_and_only_on_the_twin(proxy):
    session = proxy(faulty("kind: expired-key, attempt: 2"))
    assert [met(session.client()) for _ in range(2)] == ["refund"] * 2
    assert "expired" in session.report().findings[0].cause
    with pytest.raises(InputError, match="only the twin"):
        proxy(faulty("kind: expired-key"), upstream="http://127.0.0.1:9")


def test_every_attempt_of_one_call_fails_and_the_next_call_does_not(proxy):
    client = proxy(faulty("status: 503, call: 1")).client()
    assert [met(client, key) for key in "AAAB"] == [503, 503, 503, "refund"]


@pytest.mark.parametrize(
    ("selection", "counts"), [("attempt: 5-20", [16]), ("probability: 0.5", range(10, 31))]
)
def test_counts_are_exact_under_concurrency(proxy, selection, counts):
    def failures():
        client = proxy(faulty(f"status: 503, {selection}")).client("direct")
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda n: met(client, str(n)), range(40))).count(503)

    assert failures() == failures() in counts


def test_a_fault_that_never_fired_is_inconclusive(proxy):
    session = proxy(faulty("status: 503, params: {amount: 1}"))
    assert met(session.client()) == "refund"
    assert [(check.level, check.code) for check in session.report().checks] == [("inconclusive", "unfired")]


@pytest.mark.parametrize(
    ("key", "faults", "forwarded", "status"),
    [
        ("sk_live_abcdef123", True, 0, 2),
        ("who-knows", True, 0, 2),
        ("sk_test_abc", True, 1, 0),
        ("sk_live_abcdef123", False, 1, 0),
    ],
)
def test_a_live_key_never_meets_a_fault(proxy, upstream, key, faults, forwarded, status):
    server = upstream()
    session = proxy(
        "faults: [{match: refund, status: 402, when: after-commit}]" if faults else None, upstream=server.url
    )
    refund(session.client(key=key))
    assert (len(server.seen), session.report().exit_status) == (forwarded, status)


@pytest.mark.parametrize(
    ("path", "allowed", "forwarded"),
    [("/send", (), 0), ("/send", ("127.0.0.1",), 1), ("/v1/chat/completions", (), 1)],
)
def test_a_run_that_repeats_spares_other_hosts(proxy, upstream, path, allowed, forwarded):
    server = upstream()
    answer = proxy(SEED, allow_writes=allowed).client().post(server.url + path, json={})
    assert len(server.seen) == forwarded
    assert forwarded or "--allow-writes" in answer.text


def test_an_unsupported_call_is_ours_to_answer_for(proxy):
    session = proxy(f"{SEED}expect: {{effects: [{{operation: refund}}]}}")
    with contextlib.suppress(httpx.TransportError):
        assert session.client().post("/v1/issuing/cards").status_code == 501
    assert [(check.level, check.code) for check in session.report().checks] == [
        ("inconclusive", "unsupported")
    ]
