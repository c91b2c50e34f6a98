"""Many clients, random faults and kills, with an independent upstream that counts what really happened."""

import contextlib
import http.client
import itertools
import json
import os
import random
import re
import resource
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from retrytrap import audit_files, read_recording
from tests.stress.sizes import scaled
from tests.support.command import COMMAND, scripted, serving
from tests.support.proxy import refund
from tests.support.upstream import until

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]

FAULTS = """faults:
  - {match: refund, probability: 0.02, when: after-commit, status: 402}
  - {match: refund, probability: 0.02, when: after-commit, kind: close}
  - {match: refund, probability: 0.01, when: after-commit, kind: reset}
  - {match: refund, probability: 0.01, kind: truncate}
  - {match: refund, probability: 0.01, kind: drip, seconds: 0.02}
  - {match: refund, probability: 0.01, kind: late-commit, seconds: 0.1}
  - {match: refund, probability: 0.02, status: 502}
  - {match: read, probability: 0.02, kind: close}
"""


class Bank:
    """Keeps idempotency keys, notes each request's nonce, and now and then hangs up after a commit."""

    def __init__(self, drop_one_in=0):
        self.nonces, self.refunds, self._keys = Counter(), Counter(), {}
        self._lock, self._drop_one_in = threading.Lock(), drop_one_in

    def __call__(self, incoming):
        incoming.server.seen.clear()
        nonce, charge = incoming.headers["X-Nonce"], dict(parse_qsl(incoming.body.decode())).get("charge")
        with self._lock:
            self.nonces[nonce] += 1
            drops = self._drop_one_in and len(self.nonces) % self._drop_one_in == 0
            if charge and (key := incoming.headers["Idempotency-Key"]) not in self._keys:
                self.refunds[charge] += 1
                self._keys[key] = f"re_{len(self._keys)}"
        made = charge and {
            "id": self._keys[key],
            "object": "refund",
            "charge": charge,
            "amount": 1,
            "currency": "usd",
        }
        incoming.hang_up() if drops else incoming.send((made or {}) | {"nonce": nonce})


class Client:
    """On the standard library, which never sends a request again by itself."""

    def __init__(self, ready, number, trust):
        self._nonces, self.sent = (f"{number}-{n}" for n in itertools.count()), 0
        if number % 2:
            self._connection = http.client.HTTPSConnection(
                urlsplit(ready["proxy"]).netloc, context=trust, timeout=60
            )
            self._connection.set_tunnel("api.stripe.com")
        else:
            self._connection = http.client.HTTPConnection(urlsplit(ready["direct"]).netloc, timeout=60)

    def succeeds(self, method, path, body=None, key=""):
        self.sent += 1
        nonce = next(self._nonces)
        try:
            self._connection.request(
                method,
                path,
                body,
                {"Authorization": "Bearer sk_test_1", "X-Nonce": nonce, "Idempotency-Key": key},
            )
            answer = self._connection.getresponse()
            content = answer.read()
        except (OSError, http.client.HTTPException):
            self._connection.close()
            return False
        assert answer.status != 200 or json.loads(content)["nonce"] == nonce, (
            "an answer crossed between clients"
        )
        return answer.status == 200


def footprint(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024, len(
        os.listdir(f"/proc/{pid}/fd")
    )


def forwarded(path):
    return {e.request.header("x-nonce") for e in read_recording(path).exchanges if e.outcome.sent}


@pytest.mark.slow
def test_mixed_requests_under_random_faults(here, upstream):
    total, bank = scaled(1500, 100_000), Bank(drop_one_in=150)
    (here / "faults.yaml").write_text(FAULTS)

    def work(number, until_sent):
        client, chance = clients[number], random.Random(f"{number} {until_sent}")
        while client.sent < until_sent:
            charge, keeps_key = f"ch_{number}x{client.sent}", chance.random() < 0.5
            if chance.random() < 0.3:
                client.succeeds("GET", f"/v1/charges/{charge}")
                continue
            keys = (charge if keeps_key else f"{charge}-{attempt}" for attempt in range(4))
            any(client.succeeds("POST", "/v1/refunds", f"charge={charge}&amount=1", key) for key in keys)

    with serving("faults.yaml", "--upstream", upstream(bank).url, "--cassette", "x.cassette") as server:
        trust = ssl.create_default_context(cafile=server.ready["ca"])
        clients, marks = [Client(server.ready, number, trust) for number in range(64)], []
        with ThreadPoolExecutor(64) as pool:
            for share in (0.4, 1):
                list(pool.map(work, range(64), [total * share / 64] * 64))
                marks.append(footprint(server.pid))
        assert server.stop() == 1
    report = audit_files("x.cassette")
    excess, [bounds] = sum(count - 1 for count in bank.refunds.values()), report.totals
    print(
        f"\n{report.exchanges} requests; excess {excess}, reported {bounds}; (MB, descriptors) at 40% and 100%: {marks}"
    )
    assert report.exchanges == sum(client.sent for client in clients)
    assert (max(bank.nonces.values()), forwarded("x.cassette")) == (1, set(bank.nonces))
    assert 0 < bounds.excess <= excess <= bounds.excess_at_most
    assert marks[1][0] < marks[0][0] + 30
    assert marks[1][1] < marks[0][1] + 64


def hammer(ready, number, going):
    client = Client(ready, number, ssl.create_default_context(cafile=ready["ca"]))
    while going():
        client.succeeds("POST", "/v1/refunds", "charge=ch_1&amount=1", f"{number}-{client.sent}")


@pytest.mark.parametrize("seed", range(scaled(2, 200)))
def test_after_a_kill_the_cassette_has_all_that_the_upstream_saw(upstream, seed):
    bank = Bank()
    with (
        serving("--upstream", upstream(bank).url, "--cassette", "x.cassette") as server,
        ThreadPoolExecutor() as pool,
    ):
        for number in range(4):
            pool.submit(hammer, server.ready, number, lambda: server.poll() is None)
        until(lambda: bank.nonces)
        time.sleep(random.Random(seed).random() / 4)
        server.kill()
    assert set(bank.nonces) <= forwarded("x.cassette")
    assert "unsealed" in [check.code for check in audit_files("x.cassette").checks]


@pytest.mark.usefixtures("no_bytecode")
def test_a_full_disk_forwards_nothing_more(upstream):
    bank = Bank()
    with serving("--upstream", upstream(bank).url, "--cassette", "x.cassette") as server:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        client = Client(server.ready, 0, None)
        results = [
            client.succeeds("POST", "/v1/refunds", f"charge=ch_{n}&amount=1", str(n)) for n in range(100)
        ]
        assert (server.stop(), "cannot write the cassette" in server.said()) == (2, True)
    assert 0 < sum(results) == len(bank.nonces) < 100
    assert set(bank.nonces) == forwarded("x.cassette")


def test_a_stalled_upstream_and_a_client_that_never_reads_hold_up_nobody(proxy, upstream):
    release = threading.Event()

    def respond(incoming):
        if incoming.path == "/v1/refunds":
            release.wait(60)
        incoming.stream([b"x" * 2**16] * 200) if incoming.path == "/large" else incoming.send({})

    server = upstream(respond)
    session = proxy(upstream=server.url)
    with (
        ThreadPoolExecutor() as pool,
        socket.create_connection(("127.0.0.1", session.listeners.ports[0])) as deaf,
    ):
        pool.submit(refund, session.client(), timeout=2)
        deaf.sendall(f"GET {server.url}/large HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        until(lambda: len(server.seen) == 2)
        assert session.client().get("/v1/balance").status_code == 200
        report = session.report()
        release.set()
    assert (report.exchanges, [finding.kind for finding in report.findings]) == (3, ["unknown"])


@pytest.mark.parametrize(("options", "statuses"), [([], [0, 0]), (["--cassette", "one.cassette"], [0, 2])])
def test_two_runs_at_once_in_one_folder(here, options, statuses):
    with contextlib.ExitStack() as stack:
        command = [*COMMAND, "run", "refund-retry", *options, "--", *scripted("stable")]
        runs = [stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)) for _ in range(2)]
        assert sorted(run.wait(60) for run in runs) == statuses
    assert [audit_files(path).result for path in here.rglob("*.cassette")] == ["pass"] * statuses.count(0)
