"""What a recording costs, and how a replay copes with a large cassette and a long conversation."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import trustme

from tests.benchmarks.load import started
from tests.benchmarks.table import MITMDUMP, RETRYTRAP, UPSTREAM, in_turns, row
from tests.benchmarks.traffic import model_requests, write_cassette

STRIPE, OPENAI = "api.stripe.com:443", "api.openai.com:443"
REQUESTS = 1000


def serve(*options, host=STRIPE):
    return started(RETRYTRAP, "serve", "--port", "PORT", *options, host=host)


def mitmdump(*options, host):
    listen = ["--listen-host", "127.0.0.1", "-p", "PORT"]
    return started(MITMDUMP, "-q", *listen, "--set", "confdir=mitm", *options, host=host)


def recording():
    ca = trustme.CA()
    ca.cert_pem.write_to_path("ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("upstream.pem")
    with started(*UPSTREAM, "PORT", "upstream.pem") as upstream:
        host = f"127.0.0.1:{upstream.port}"
        with (
            serve("--upstream", f"https://{host}", "--upstream-ca", "ca.pem") as ours,
            mitmdump("-w", "flows", "--set", "ssl_verify_upstream_trusted_ca=ca.pem", host=host) as theirs,
        ):
            our, their = in_turns(lambda: ours.load(REQUESTS), lambda: theirs.load(REQUESTS))
    row("recording, CPU a request", our.cpu, their.cpu, "µs", "mitmdump -w", 1.1)


class _Cost(NamedTuple):
    cpu: float
    memory: float


def large_cassette():
    def last_answer(cassette, count):
        """Asks first for the last exchange, so that the whole cassette must be indexed."""
        with serve("--replay", cassette) as server:
            server.sent = count - 1
            server.load(1, connections=1)
            return _Cost(server.cpu, server.peak_mb)

    replays = [
        partial(last_answer, write_cassette(Path(f"{count}.cassette"), count), count)
        for count in (10**5, 10**4)
    ]
    whole, tenth = in_turns(*replays, rounds=3)
    row("replay of 100,000 exchanges, CPU until the last", whole.cpu, tenth.cpu, "s", "10,000 exchanges", 12)
    row("the same, memory", whole.memory, tenth.memory, "MB", "10,000 exchanges", 12)


def conversation():
    """Each round has a new process, since the second time no secret would be new."""

    def talk(*options):
        with serve(*options, host=OPENAI) as server:
            figures = server.send(model_requests(), connections=1)
            server.process.terminate()  # a kill would leave the last long requests unredacted, and so unstored
            server.process.wait()
            return figures

    with started(*UPSTREAM, "PORT") as upstream:
        live = ["--route", f"api.openai.com=http://127.0.0.1:{upstream.port}", "--cassette", "model.cassette"]
        ways = {
            "recorded": [*live, "--force"],
            "replayed": ["--replay", "model.cassette"],
            "answered by --model": ["--model", "model.cassette"],
        }
        results = in_turns(*(lambda way=way: talk(*way) for way in ways.values()), rounds=3)
    for way, figures in zip(ways, results, strict=True):
        row(f"a model conversation, {way}, longest wait", figures.longest, 250, "ms", "the limit", 1)
