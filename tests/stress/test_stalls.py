"""Stalls and a busy machine: with an upstream that counts, no refund is lost, and none is ours."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from retrytrap import audit_files, read_recording, run_scenario
from tests.agent.test_processes import LEAVING, ONE_REFUND, ROOMY
from tests.pipeline.test_stalls import IMPATIENT, recording, refunder
from tests.stress.sizes import scaled
from tests.stress.test_load import Bank, Client
from tests.support.command import ROOT, serving
from tests.support.upstream import until

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.slow]


@pytest.fixture
def busy_machine(stack):
    for _ in range(scaled(1, 4) * (os.cpu_count() or 1)):
        spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(spinner.kill)


@pytest.mark.usefixtures("busy_machine")
def test_on_a_busy_machine_a_refund_sent_at_exit_is_always_caught(here):
    (here / "s.yaml").write_text(ROOMY + ONE_REFUND)
    chance, results = random.Random(0), []
    for _ in range(scaled(3, 120)):
        how = chance.choice(["proxy", "direct", "direct-by-proxy"]), chance.choice(["close", "reset"])
        report = run_scenario("s.yaml", ["sh", "-c", '"$@"; exec "$@"', "sh", *LEAVING, *how, "1"])
        results.append((report.exchanges, report.result))
    assert set(results) == {(2, "fail")}


@pytest.mark.parametrize("seed", range(scaled(1, 20)))
def test_whenever_we_are_suspended_a_duplicate_is_avoided_or_owned_up_to(here, upstream, seed):
    server = upstream(lambda incoming: time.sleep(0.2) or refunder(incoming))
    script = 'touch started; exec "$@"'
    with recording("--upstream", server.url, "--", "sh", "-c", script, "sh", *IMPATIENT, 1) as run:
        until((here / "started").exists)
        time.sleep(random.Random(seed).random() * 0.4)
        run.send_signal(signal.SIGSTOP)
        time.sleep(1.6)
        run.send_signal(signal.SIGCONT)
        status = run.wait(60)
    checks = [check["code"] for check in json.loads((here / "report.json").read_text()).get("checks", [])]
    assert (status == 1, "stall" in checks) == (len(server.seen) > 1, (here / "timed-out").exists())


@pytest.mark.parametrize("sync_seconds", scaled([1.5], [0.1, 1.5, 2.5, 4]))
def test_a_slow_disk_causes_no_duplicate(upstream, sync_seconds):
    server = upstream(refunder)
    slow = [sys.executable, ROOT / "tests" / "support" / "slow_disk.py", sync_seconds, 0]
    words = [*slow, "record", "--upstream", server.url, "--cassette", "x.cassette", "--", *IMPATIENT, 1]
    status = subprocess.run(list(map(str, words)), capture_output=True, timeout=120).returncode
    assert (len(server.seen), status) == ((1, 0) if sync_seconds < 1 else (0, 3))


@pytest.mark.usefixtures("busy_machine")
def test_long_answers_amid_refunds_lose_and_leak_nothing(upstream):
    bank, done, key = Bank(), threading.Event(), "sk_live_" + "Planted9Secret8Value7"
    rows = [{"id": f"ch_{n}", "note": "x" * 80} for n in range(scaled(12_000, 550_000))]

    def respond(incoming):
        long = incoming.path == "/v1/charges"
        incoming.send({"data": rows, "key": key, "nonce": incoming.headers["X-Nonce"]}) if long else bank(
            incoming
        )

    def refund_until_done(client):
        while not done.wait(0.02):
            assert client.succeeds(
                "POST", "/v1/refunds", f"charge=ch_{client.sent}&amount=1", str(client.sent)
            )

    with serving("--upstream", upstream(respond).url, "--cassette", "x.cassette") as server:
        refunding, reading = Client(server.ready, 0, None), Client(server.ready, 2, None)
        with ThreadPoolExecutor() as pool:
            refunds = pool.submit(refund_until_done, refunding)
            fetched = [reading.succeeds("GET", "/v1/charges") for _ in range(2)]
            done.set()
            refunds.result()
        server.send_signal(signal.SIGTERM)
        assert (fetched, server.wait(900)) == ([True, True], 0)
    answers = [e.outcome.seen for e in read_recording("x.cassette").exchanges if e.request.method == "GET"]
    assert [(answer.json()["data"] == rows, key.encode() in answer.body) for answer in answers] == [
        (True, False)
    ] * 2
    assert (set(bank.refunds.values()), audit_files("x.cassette").coverage.writes) == ({1}, refunding.sent)
