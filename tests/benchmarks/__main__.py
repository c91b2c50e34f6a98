"""retrytrap beside its peers, in one interleaved run, on Linux. Name some benchmarks to run only those."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trustme

from retrytrap.cassette.journal import read_cassette
from retrytrap.config.schema import Config
from retrytrap.explore.runner import TrialRunner
from retrytrap.explore.settings import Settings
from retrytrap.model.http import Request
from retrytrap.providers import Providers
from retrytrap.replay import Replayer, ReplaySettings
from retrytrap.run.background import BackgroundSession
from retrytrap.run.launcher import Watcher
from retrytrap.run.options import Options
from retrytrap.scenario.load import load_scenario
from tests.benchmarks import stalls
from tests.benchmarks.load import spent, started
from tests.benchmarks.traffic import NOWHERE, answer, answer_headers, write_cassette, write_flows
from tests.support.command import ROOT, agent

RETRYTRAP, MITMDUMP = (Path(sys.executable).with_name(name) for name in ("retrytrap", "mitmdump"))
PEERS = [sys.executable, "-m", "tests.benchmarks.peers"]
STRIPE = "api.stripe.com:443"
ROUNDS, REQUESTS = 7, 1000


def row(work, ours, theirs, unit, peer, at_most=None):
    ratio = ours / theirs
    verdict = "" if at_most is None else f"at most {at_most:.3g}: {'met' if ratio <= at_most else 'MISSED'}"
    print(
        f"| {work} | {ours:,.4g} {unit} | {peer}: {theirs:,.4g} {unit} | {ratio:.3f} | {verdict} |",
        flush=True,
    )


def in_turns(*measures, rounds=ROUNDS):
    """The median of each, after a round to warm up."""
    results = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]


def loaded(*servers, requests=REQUESTS):
    return in_turns(*(lambda server=server: server.load(requests) for server in servers))


def mitmdump(*options, host=NOWHERE):
    return started(
        MITMDUMP,
        "-q",
        "--listen-host",
        "127.0.0.1",
        "-p",
        "PORT",
        "--set",
        "confdir=mitm",
        *options,
        host=host,
    )


def server_replay(flows):
    return mitmdump("-S", flows, "--set", "connection_strategy=lazy", "--set", "server_replay_extra=kill")


@contextlib.contextmanager
def wiremock():
    """At its best: one stub for every request, and no journal."""
    subprocess.run(["npm", "install", "--silent", "--prefix", ".", "wiremock@3"], check=True)
    Path("mappings").mkdir()
    response = {"body": answer(0).decode(), "headers": dict(answer_headers(0))}
    Path("mappings/refund.json").write_text(json.dumps({"request": {"method": "POST"}, "response": response}))
    options = [
        "--bind-address",
        "127.0.0.1",
        "--port",
        "PORT",
        "--enable-browser-proxying",
        "--no-request-journal",
    ]
    with started(
        "java", "-jar", next(Path("node_modules").rglob("wiremock*.jar")), *options, host=NOWHERE
    ) as server:
        server.load(20 * REQUESTS)
        yield server


def recording():
    ca = trustme.CA()
    ca.cert_pem.write_to_path("ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("upstream.pem")
    with started(*PEERS, "server", "PORT", "upstream.pem") as upstream:
        host = f"127.0.0.1:{upstream.port}"
        with (
            started(
                RETRYTRAP,
                "serve",
                "--port",
                "PORT",
                "--upstream",
                f"https://{host}",
                "--upstream-ca",
                "ca.pem",
                host=STRIPE,
            ) as ours,
            mitmdump("-w", "flows", "--set", "ssl_verify_upstream_trusted_ca=ca.pem", host=host) as theirs,
        ):
            row("recording, CPU a request", *loaded(ours, theirs), "µs", "mitmdump -w", 0.85)


def replay():
    count = (ROUNDS + 1) * REQUESTS
    with contextlib.ExitStack() as stack:
        cassette = write_cassette(Path("replay.cassette"), count)
        servers = [
            started(RETRYTRAP, "serve", "--port", "PORT", "--replay", cassette, host=STRIPE),
            server_replay(write_flows(Path("replay.flows"), count)),
        ]
        servers += [wiremock()] if shutil.which("java") and shutil.which("npm") else []
        ours, theirs, *mock = loaded(*map(stack.enter_context, servers))
    row("replay through the proxy, CPU a request", ours, theirs, "µs", "mitmproxy", 0.8)
    for figure in mock:
        row("the same", ours, figure, "µs", "WireMock")


def direct():
    cassette = write_cassette(Path("direct.cassette"), (ROUNDS + 1) * 4 * REQUESTS)
    with (
        started(RETRYTRAP, "serve", "--direct-port", "PORT", "--replay", cassette) as ours,
        started(*PEERS, "server", "PORT") as theirs,
    ):
        row(
            "replay on the direct port, CPU a request",
            *loaded(ours, theirs, requests=4 * REQUESTS),
            "µs",
            "bare aiohttp",
            2,
        )


def large_cassette():
    def first_answer(starting, to=0):
        began = time.perf_counter()
        with starting as server:
            server.sent = to
            server.load(1, connections=1)
            return time.perf_counter() - began, server.peak_mb

    def lookup(path):
        recorded = read_cassette(path)
        replayer, step = Replayer(recorded, Providers(), ReplaySettings()), len(recorded.exchanges) // 100
        requests = [exchange.request for exchange in recorded.exchanges[::step]]
        replayer.play(
            Request(method="GET", host="", path="")
        )  # a miss, so all of the recording is now indexed
        began = time.perf_counter()
        assert all(replayer.play(request).outcome.answer for request in requests)
        return (time.perf_counter() - began) * 1e4

    large, small = (
        write_cassette(Path("large.cassette"), 100_000),
        write_cassette(Path("small.cassette"), 100),
    )
    serve = (RETRYTRAP, "serve", "--port", "PORT", "--replay", large)
    seconds = in_turns(lambda: first_answer(started(*serve, host=STRIPE))[0], rounds=3)[0]
    at_worst, memory = first_answer(started(*serve, host=STRIPE), to=99_999)
    theirs, _ = first_answer(server_replay(write_flows(Path("large.flows"), 100_000)))
    row("100,000 exchanges, first answer", seconds, theirs, "s", "mitmproxy", 1 / 40)
    row("the same, if the last is asked for first", at_worst, theirs, "s", "mitmproxy")
    row("the same, memory", memory, 200, "MB", "the limit", 1)
    row(
        "the same, a lookup",
        *in_turns(lambda: lookup(large), lambda: lookup(small)),
        "µs",
        "at 100 exchanges",
        1,
    )


def audit():
    tenth, whole = (
        write_cassette(Path(f"{count}.cassette"), count, incidents=True) for count in (10**5, 10**6)
    )
    audits = [lambda path=path: spent(RETRYTRAP, "audit", path, status=1) for path in (whole, tenth)]
    ours, less, parsing = in_turns(
        *(lambda run=run: run()[1] for run in audits), lambda: spent(*PEERS, "parse", whole)[1], rounds=1
    )
    row("auditing 1,000,000 exchanges, CPU", ours, parsing, "s", "unpacking and parsing", 3)
    row("the same", ours, less, "s", "100,000 exchanges", 12)
    row("the same, memory", audits[0]()[2], 500, "MB", "the limit", 1)


def trial():
    scenario, command = load_scenario("refund-retry", Config()), agent("same_key")
    runner = TrialRunner(command, Options(), Settings(), Path("trials"), Watcher())

    def in_a_trial():
        began = time.perf_counter()
        assert asyncio.run(runner.run("trial", scenario)).verdict.result == "safe"
        return time.perf_counter() - began

    def by_itself():
        with BackgroundSession(Options(force=True), scenario, Path("own.cassette")) as session:
            variables = [f"{name}={value}" for name, value in session.listeners.environment().items()]
            return spent("env", *variables, *command)[0]

    row("an explore trial", *in_turns(in_a_trial, by_itself), "s", "the agent's own run", 1.2)


def start_up():
    commands = [
        (RETRYTRAP, "audit", ROOT / "cassettes" / "same-key.cassette"),
        (RETRYTRAP, "--help"),
        (MITMDUMP, "--version"),
    ]
    small, usage, theirs = in_turns(*(lambda words=words: spent(*words)[0] for words in commands), rounds=15)
    row("audit of a small file", small, theirs, "s", "mitmdump --version", 1 / 3)
    row("--help", usage, theirs, "s", "mitmdump --version", 1 / 3)


def stall():
    for kind, packed in [*((kind, False) for kind in stalls.LONG_BODIES), ("a JSON list", True)]:
        wait, memory = stalls.beside_a_long_answer(kind, packed)
        work = f"a write beside {stalls.BODY_MB} MB of {kind}{', compressed' * packed}"
        row(f"{work}, longest wait", wait, 250, "ms", "the limit", 1)
        row("the same, memory", memory, stalls.BODY_MB, "MB", "the body", 6)
    for work, wait in {
        "a read beside syncs of 1 s": lambda: stalls.beside_a_slow_disk(1, 0),
        "a read beside syncs of 1 s and writes of 0.3 s": lambda: stalls.beside_a_slow_disk(1, 0.3),
        "a write beside a paused reader": stalls.beside_a_paused_reader,
    }.items():
        row(f"{work}, longest wait", wait(), 250, "ms", "the limit", 1)


BENCHMARKS = {
    work.__name__: work for work in (recording, replay, direct, large_cassette, audit, trial, start_up, stall)
}

if __name__ == "__main__":
    print("| work | retrytrap | beside | ratio | target |\n| --- | --- | --- | --- | --- |")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ |= {"PYTHONPATH": str(ROOT), "RETRYTRAP_HOME": folder}
            BENCHMARKS[name]()
