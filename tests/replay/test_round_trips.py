"""The ways in which other recorders broke, each through a recording, a text export and a replay."""

import gzip
import io
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import brotli
import pytest

from retrytrap import read_recording
from retrytrap.cassette.text_form import write_text
from retrytrap.pipeline import streams
from tests.support.proxy import SEED, TRANSPORTS, refund

HOST = "https://api.example.test"
BODY = '{"name": "Zoë"}'.encode()


@pytest.fixture
def both(proxy, upstream, tmp_path):
    """Acts once against a server and once against the recording, and gives both results and the recording."""

    def act(respond, agent, transport="HTTP/1.1"):
        server = upstream(respond)
        live = proxy(upstream="live", routes={"api.example.test": server.url})
        first, recording, reached = agent(live.client(transport)), live.recording(), len(server.seen)
        write_text(recording, text := io.StringIO())
        (tmp_path / "recorded.json").write_text(text.getvalue())
        exported = read_recording(tmp_path / "recorded.json")
        assert list(exported.exchanges) == list(recording.exchanges)
        replay = proxy(replay=exported)
        second = agent(replay.client(transport))
        assert (len(server.seen), replay.report().result) == (reached, "pass")
        return first, second, recording

    return act


@pytest.mark.parametrize(
    ("coding", "sent", "meant"),
    [
        ("br", brotli.compress(BODY), BODY),
        ("gzip", gzip.compress(BODY), BODY),
        ("gzip", gzip.compress(inner := gzip.compress(BODY)), inner),
    ],
    ids=["brotli", "gzip", "a gzip file in gzip"],
)
def test_a_body_is_decoded_exactly_once(both, coding, sent, meant):
    first, second, recording = both(
        lambda incoming: incoming.send(sent, headers=[("Content-Encoding", coding)]),
        lambda client: client.get(HOST).content,
    )
    assert first == second == recording.exchanges[0].outcome.answer.body == meant


def test_a_head_answer_with_a_gzip_header(both):
    first, second, _ = both(
        lambda incoming: incoming.send(b"12345", headers=[("Content-Encoding", "gzip")]),
        lambda client: client.head(HOST),
    )
    assert (first.status_code, first.headers["content-length"], second.status_code) == (200, "5", 200)


def test_a_binary_upload_with_a_random_boundary(both):
    data = bytes(range(256))
    first, second, recording = both(
        lambda incoming: incoming.send({"size": len(incoming.body)}),
        lambda client: client.post(HOST, files={"f": data}).json(),
    )
    assert first == second
    assert data in recording.exchanges[0].request.body


def test_repeated_headers_are_not_folded(both):
    links = [("Link", "<a>, <b>"), ("Link", "<c>")]
    first, second, _ = both(
        lambda incoming: incoming.send(headers=links), lambda c: c.get(HOST).headers.get_list("link")
    )
    assert first == second == ["<a>, <b>", "<c>"]


@pytest.mark.parametrize("transport", TRANSPORTS[:2])
def test_events_arrive_as_they_are_sent_with_their_blank_lines(both, transport):
    events, got_one = [b"data: 1\n\n", b": note\n\n\n", b"data: 2\r\n\r\n"], threading.Event()

    def paced():
        yield events[0]
        assert got_one.wait(10)  # never, if the proxy buffers
        yield from events[1:]

    def listen(client):
        with client.stream("GET", HOST) as answer:
            return b"".join(piece for piece in answer.iter_raw() if not got_one.set())

    first, second, recording = both(lambda incoming: incoming.stream(paced()), listen, transport)
    assert first == second == b"".join(events)
    assert [size for _, size in recording.exchanges[0].outcome.answer.chunks] == list(map(len, events))


def test_equal_requests_get_their_own_answers(both):
    first, second, _ = both(
        lambda incoming: incoming.send(len(incoming.server.seen)),
        lambda client: [client.get(HOST).json() for _ in range(3)],
    )
    assert first == second == [1, 2, 3]


def test_concurrent_requests_are_stored_in_order_of_arrival(both):
    arrived, overtaken = threading.Event(), threading.Event()

    def respond(incoming):
        if incoming.path == "/slow":
            arrived.set()
            overtaken.wait(10)
        incoming.send(incoming.path)

    def agent(client):
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(client.get, f"{HOST}/slow")
            arrived.wait(10)
            fast = client.get(f"{HOST}/fast").json()
            overtaken.set()
            return slow.result().json(), fast

    first, second, recording = both(respond, agent)
    assert (
        first
        == second
        == tuple(exchange.request.path for exchange in recording.exchanges)
        == ("/slow", "/fast")
    )


def test_an_answer_past_the_limit_streams_through_as_length_and_hash(proxy, upstream, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BODY", 1000)
    server = upstream(lambda incoming: incoming.stream([b"x" * 600] * 3))
    session = proxy(upstream="live")
    assert len(session.client().get(server.url).content) == 1800
    answer = session.recording().exchanges[0].outcome.answer
    assert (answer.body, answer.omitted.length) == (b"", 1800)


def test_a_replay_resolves_no_name_and_dials_nothing(proxy, upstream, monkeypatch):
    live, server = proxy(SEED), upstream()
    refund(live.client(), "A")
    client = proxy(replay=live.recording()).client()
    resolve, names = socket.getaddrinfo, set()
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: names.add(host) or resolve(host, *rest, **more)
    )
    misses = [
        client.get(url)
        for url in (server.url, "https://elsewhere.test/", "/v1/balance?key=sk_live_abcdef123")
    ]
    misses.append(client.get(server.url, headers={"Upgrade": "websocket", "Connection": "Upgrade"}))
    assert {(miss.status_code, miss.headers["stripe-should-retry"]) for miss in misses} == {(400, "false")}
    assert (names, server.seen) == ({"127.0.0.1"}, [])
    assert "abcdef123" not in misses[2].text


@pytest.mark.parametrize(
    ("recorded", "now", "result", "said"),
    [
        ("AB", "XY", "fail", "duplicate refund"),
        ("AA", "XX", "pass", ""),
        ("AB", "XX", "pass", "the duplicate is no longer sent"),
        ("AA", "XY", "fail", "an unrecorded write would duplicate"),
        ("AB", "X?", "inconclusive", "derive"),
        ("AB", "", "fail", "recorded writes that the agent did not send"),
    ],
)
def test_the_replay_table(proxy, recorded, now, result, said):
    def act(session, steps):
        client = session.client()
        for step in steps:
            client.get("/v1/refunds") if step == "?" else refund(client, step)
        return session

    live = act(proxy(f"{SEED}faults: [{{match: refund, status: 402, when: after-commit}}]"), recorded)
    report = act(proxy(replay=live.recording()), now).report()
    assert report.result == result
    assert said in " ".join(
        [
            *(found.headline for found in report.findings),
            *(check.title + check.advice for check in report.checks),
        ]
    )
    assert bool(report.findings) == (now == "XY")


def test_a_timed_replay_keeps_the_recorded_pace(proxy, upstream):
    server = upstream(
        lambda incoming: incoming.stream(time.sleep(wait) or b"data: x\n\n" for wait in (0.2, 0.2))
    )
    live = proxy(upstream="live")
    live.client().get(server.url)
    timed = proxy(replay=live.recording(), timed=True)
    assert timed.client().get(server.url).content == b"data: x\n\n" * 2
    [exchange] = timed.recording().exchanges
    assert exchange.outcome.ended - exchange.started >= 0.35
