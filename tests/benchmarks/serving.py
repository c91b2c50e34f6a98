"""What a request costs, in a recording and in a replay."""

import contextlib
import json
import shutil
import subprocess
import time
from pathlib import Path

import trustme

from tests.benchmarks.load import started
from tests.benchmarks.table import MITMDUMP, PEERS, RETRYTRAP, ROUNDS, in_turns, row
from tests.benchmarks.traffic import (
    NOWHERE,
    answer,
    answer_headers,
    model_requests,
    write_cassette,
    write_flows,
)

STRIPE, OPENAI = "api.stripe.com:443", "api.openai.com:443"
REQUESTS = 1000


def loaded(*servers, requests=REQUESTS):
    return in_turns(*(lambda server=server: server.load(requests) for server in servers))


def rows(work, ours, theirs, peer, cpu_at_most=None, rate_at_least=None):
    row(f"{work}, CPU a request", ours.cpu, theirs.cpu, "µs", peer, cpu_at_most)
    row("the same, requests a second", ours.rate, theirs.rate, "/s", peer, at_least=rate_at_least)
    row("the same, median latency", ours.median, theirs.median, "ms", peer)
    row("the same, 99th percentile", ours.slow, theirs.slow, "ms", peer)


def serve(*options, host=STRIPE):
    return started(RETRYTRAP, "serve", "--port", "PORT", *options, host=host)


def mitmdump(*options, host=NOWHERE):
    listen = ["--listen-host", "127.0.0.1", "-p", "PORT"]
    return started(MITMDUMP, "-q", *listen, "--set", "confdir=mitm", *options, host=host)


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
            serve("--upstream", f"https://{host}", "--upstream-ca", "ca.pem") as ours,
            mitmdump("-w", "flows", "--set", "ssl_verify_upstream_trusted_ca=ca.pem", host=host) as theirs,
        ):
            rows("recording", *loaded(ours, theirs), "mitmdump -w", 0.7, 1)


def replay():
    count = (ROUNDS + 1) * REQUESTS
    with contextlib.ExitStack() as stack:
        servers = [
            serve("--replay", write_cassette(Path("replay.cassette"), count)),
            server_replay(write_flows(Path("replay.flows"), count)),
        ]
        servers += [wiremock()] if shutil.which("java") and shutil.which("npm") else []
        ours, theirs, *mock = loaded(*map(stack.enter_context, servers))
    rows("replay through the proxy", ours, theirs, "mitmproxy")
    for figures in mock:
        rows("replay through the proxy", ours, figures, "WireMock", 1.25)


def direct():
    cassette = write_cassette(Path("direct.cassette"), (ROUNDS + 1) * 4 * REQUESTS)
    with (
        started(RETRYTRAP, "serve", "--direct-port", "PORT", "--replay", cassette) as ours,
        started(*PEERS, "server", "PORT") as theirs,
    ):
        rows("replay on the direct port", *loaded(ours, theirs, requests=4 * REQUESTS), "bare aiohttp", 2.5)


def large_cassette():
    peaks = []

    def first_answer(starting, to=0):
        began = time.perf_counter()
        with starting as server:
            server.sent = to
            server.load(1, connections=1)
            peaks.append(server.peak_mb)
            return time.perf_counter() - began

    large = write_cassette(Path("large.cassette"), 100_000)
    first, last = in_turns(
        lambda: first_answer(serve("--replay", large)),
        lambda: first_answer(serve("--replay", large), to=99_999),
        rounds=3,
    )
    memory = max(peaks)
    theirs = first_answer(server_replay(write_flows(Path("large.flows"), 100_000)))
    row("100,000 exchanges, first answer", first, theirs, "s", "mitmproxy", 1 / 40)
    row("the same, if the last is asked for first", last, theirs, "s", "mitmproxy", 1 / 40)
    row("the same, memory", memory, 200, "MB", "the limit", 1)


def conversation():
    """Each round has a new process, since the second time no secret would be new."""

    def talk(*options):
        with serve(*options, host=OPENAI) as server:
            figures = server.send(model_requests(), connections=1)
            server.process.terminate()  # a kill would leave the last long requests unredacted, and so unstored
            server.process.wait()
            return figures

    with started(*PEERS, "server", "PORT") as upstream:
        live = ["--route", f"api.openai.com=http://127.0.0.1:{upstream.port}", "--cassette", "model.cassette"]
        ways = {
            "recorded": [*live, "--force"],
            "replayed": ["--replay", "model.cassette"],
            "answered by --model": ["--model", "model.cassette"],
        }
        results = in_turns(*(lambda way=way: talk(*way) for way in ways.values()), rounds=3)
    for way, figures in zip(ways, results, strict=True):
        row(f"a model conversation, {way}, a request", 1000 / figures.rate, 15, "ms", "the limit", 1)
        row("the same, CPU", figures.cpu / 1000, 15, "ms", "the limit", 1)
