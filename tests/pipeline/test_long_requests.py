"""A long request is forwarded before it is redacted. The tests hold the redaction still, so none is timed."""

import gzip
import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from retrytrap import audit_files
from retrytrap.api import open_model
from retrytrap.cassette import frames, long_bodies
from retrytrap.cassette.reader import read_cassette
from retrytrap.config.schema import Config
from retrytrap.model.http import LONG_BODY
from retrytrap.pipeline import backlog
from retrytrap.providers import Providers
from retrytrap.redact.workers import Workers
from tests.support.command import cli
from tests.support.proxy import TRANSPORTS, refund
from tests.support.upstream import until

# Only its name tells that it is a secret.
TOKEN = "Issued9Token8" + "Value7abcdef"
FIELDS = {"text": "some words " * (LONG_BODY // 4), "access_token": TOKEN}
BODIES = {
    "JSON": {"json": FIELDS},
    "form": {"data": FIELDS},
    "multipart": {"data": FIELDS, "files": {"file": b"\0\1"}},
    "gzip": {"content": gzip.compress(json.dumps(FIELDS).encode()), "headers": {"Content-Encoding": "gzip"}},
}


@pytest.fixture
def held(proxy, upstream, monkeypatch, stack):
    """Starts a session whose redaction of long bodies waits for `session.freed`."""
    real, freed = Workers._ask, threading.Event()
    monkeypatch.setattr(Workers, "_ask", lambda *args: freed.wait(60) and real(*args))

    def echo(incoming):
        made = {"id": f"re_{len(incoming.server.seen)}", "object": "refund", "charge": "ch_test_200"}
        incoming.send(made | {"amount": 7500, "echo": TOKEN}, headers=[("X-Echo", TOKEN)])

    def start(scenario=None, respond=echo):
        server = upstream(respond)
        session = proxy(scenario, upstream=server.url, routes={"files.example": server.url})
        session.seen, session.freed = server.seen, freed
        stack.callback(freed.set)
        return session

    return start


@pytest.mark.parametrize(
    ("kind", "transport"), [*zip(["JSON", "form", "multipart"], TRANSPORTS, strict=True), ("gzip", "direct")]
)
def test_neither_it_nor_its_answer_waits_for_it_to_be_parsed_or_redacted(held, monkeypatch, kind, transport):
    def describe(self, request, real=Providers.describe):
        assert session.freed.is_set() or len(request.body) <= LONG_BODY
        return real(self, request)

    def respond(incoming):
        incoming.send({"on disk": [each.request.path for each in read_cassette(session.cassette).exchanges]})

    session = held(respond=respond)
    monkeypatch.setattr(Providers, "describe", describe)
    answer = session.client(transport).post("/v1/files", **BODIES[kind])
    assert answer.json() == {"on disk": ["/v1/files"]}
    session.freed.set()
    [stored] = session.recording().exchanges
    assert (stored.request.body.count(b"words"), stored.request.unread) == (LONG_BODY // 4, None)
    assert (stored.outcome.seen.json(), session.report().result) == (answer.json(), "pass")
    assert b"Value7" not in session.cassette.read_bytes()


def test_a_secret_that_it_names_is_in_no_record_made_meanwhile(held, proxy, upstream):
    def agent(client):
        client.post(f"/v1/files/{TOKEN}?t={TOKEN}", json=FIELDS, headers={"X-Ref": TOKEN}).raise_for_status()
        client.post("/v1/notes", data={"about": TOKEN}).raise_for_status()

    session = held()
    agent(session.client())
    session.client().get(f"{upstream().url}/{TOKEN}", headers={"Upgrade": "websocket"})
    session.freed.set()
    recording, stored = session.recording(), session.cassette.read_bytes()
    plain_hash = hashlib.sha256(session.seen[0][3]).hexdigest().encode()
    assert (b"Value7" in stored, plain_hash in stored) == (False, False)
    placeholder = recording.exchanges[0].request.json()["access_token"]
    assert recording.exchanges[1].request.body.decode() == f"about={placeholder}"
    assert [note.text.rpartition("/")[2] for note in recording.notes if note.kind == "websocket"] == [
        placeholder
    ]
    replay = proxy(replay=recording)
    agent(replay.client())
    assert replay.report().result == "pass"


@pytest.mark.parametrize("host", ["api.stripe.com", "files.example"])
def test_a_cassette_that_ends_meanwhile_shows_the_writes_and_is_inconclusive(held, here, host):
    session = held(
        f"faults: [{{match: POST {host}/v1/refunds, kind: status, status: 502, when: after-commit}}]"
    )
    for status in (502, 200):
        sent = {"data": FIELDS, "headers": {"Idempotency-Key": "same"}}
        assert session.client().post(f"https://{host}/v1/refunds", **sent).status_code == status
    until(lambda: read_cassette(session.cassette).exchanges[1].outcome.delivered)
    shutil.copy(session.cassette, "cut.cassette")  # as kill -9 would leave it
    session.freed.set()
    report = audit_files("cut.cassette")
    assert (report.result, report.coverage.writes) == ("inconclusive", 2)
    assert {"unread-body", "unsealed"} <= {check.code for check in report.checks}
    shown = cli("show", "cut.cassette", 2).stdout
    assert all(words in shown for words in ("/v1/refunds", "omitted_length=", "200", "still to be redacted"))


def test_a_recorded_model_is_asked_with_the_redacted_body(proxy, upstream):
    def ask(session):
        question = {"model": "m", "messages": [{"role": "user", "content": json.dumps(FIELDS)}]}
        return session.client().post("https://api.openai.com/v1/chat/completions", json=question).json()

    said = {"choices": [{"message": {"role": "assistant", "content": "Done."}}]}
    live = proxy(routes={"api.openai.com": upstream(lambda incoming: incoming.send(said)).url})
    assert (ask(live), live.recording().sealed) == (said, True)
    assert ask(proxy(model=open_model([live.cassette], Config()))) == said


def test_a_duplicate_made_meanwhile_is_announced_and_convicted(held):
    session, announced = held("faults: [{match: refund, kind: close, when: after-commit}]"), []
    session.listeners.session.on_duplicate = announced.append
    session.client().post("/v1/files", json=FIELDS)
    with pytest.raises(httpx.TransportError):
        refund(session.client(), "A")
    refund(session.client(), "B")
    session.freed.set()
    [finding] = session.report().findings
    assert (finding.kind, [each.id for each in announced]) == ("duplicate", [finding.id])


@pytest.mark.parametrize("packed", [False, True])
def test_one_that_names_a_remote_server_is_still_refused(held, packed):
    session = held("runs: 2")
    body = json.dumps(FIELDS | {"mcp_servers": [{"url": "https://mcp.example/"}]}).encode()
    answer = session.client().post(
        "https://api.anthropic.com/v1/messages",
        content=gzip.compress(body) if packed else body,
        headers={"Content-Encoding": "gzip"} if packed else {},
    )
    assert (answer.status_code, "remote MCP server mcp.example" in answer.text) == (403, True)


def test_past_the_bound_on_memory_one_waits_unsent_and_short_ones_go_on(held, monkeypatch):
    monkeypatch.setattr(backlog, "_MOST_BACKLOG", len(FIELDS["text"]) * 3 // 2)
    session = held()
    session.client().post("/v1/files", json=FIELDS)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(session.client().post, "/v1/files", json=FIELDS)
        until(lambda: not session.listeners.session.pipeline.idle)
        assert [refund(session.client(), "A").status_code for _ in range(3)] == [200] * 3
        assert [path for _, path, *_ in session.seen].count("/v1/files") == 1
        session.freed.set()
        assert second.result().status_code == 200


def test_if_its_redaction_dies_the_outlines_stay_and_nothing_more_is_sent(held, monkeypatch):
    def die(*_):
        session.freed.wait(60)
        raise MemoryError

    session = held()
    monkeypatch.setattr(Workers, "_ask", die)
    assert session.client().post("/v1/files", json=FIELDS).status_code == 200
    session.freed.set()
    until(lambda: session.listeners.session.recorder.failure)
    assert (refund(session.client()).status_code, len(session.seen)) == (500, 1)
    assert (session.report().exit_status, b"Value7" in session.cassette.read_bytes()) == (2, False)


def test_it_is_stored_in_short_records_and_is_whole_only_with_all_of_them(proxy, upstream, monkeypatch):
    monkeypatch.setattr(long_bodies, "PART", LONG_BODY)
    session, body = proxy(upstream=upstream().url), b"words " * LONG_BODY + b"the end"
    session.client().post("/v1/files", content=body)
    assert session.recording().exchanges[0].request.body == body
    with session.cassette.open("rb") as file:
        assert max(len(each[3]) for each in frames.scan(file, len(frames.PREAMBLE), 2**40)) < 1.01 * LONG_BODY
    session.cassette.write_bytes(session.cassette.read_bytes().replace(b"the end", b"damaged"))
    salvaged = read_cassette(session.cassette, salvage=True).exchanges[0].request
    assert (bool(salvaged.unread), b"words" in salvaged.body) == (True, False)


@pytest.mark.parametrize(("share", "warmed"), [(0.5, False), (0.9, True)])
def test_only_a_replay_of_a_nearly_long_request_warms_a_worker(proxy, upstream, monkeypatch, share, warmed):
    real, asked = Workers._ask, []
    monkeypatch.setattr(Workers, "_ask", lambda *args: asked.append(args) or real(*args))
    fields = FIELDS | {"text": "word " * int(LONG_BODY * share / 5)}
    session = proxy(upstream=upstream().url)
    session.client().post("/v1/files", json=fields)
    recording = session.recording()
    assert not asked
    replay = proxy(replay=recording)
    assert replay.client().post("/v1/files", json=fields).status_code == 200
    assert (replay.report().result, bool(asked)) == ("pass", warmed)
