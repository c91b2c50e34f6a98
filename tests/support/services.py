"""Command lines for service_agent.py."""

import shlex
import socket
import sys

from tests.support.command import ROOT

IDLE = '! ls "${QUEUE:-$RETRYTRAP_STATE_DIR}"/*.job'
SEED = """seed: {charges: [{id: ch_test_200, amount: 20000}]}
expect: {effects: [{operation: refund, target: ch_test_200, amount: 7500}]}
"""
LOST = "faults: [{match: refund, kind: close, when: after-commit}]\n"
CRASH = LOST.replace("close", "crash")
EVENT = "webhook: {events: [charge.succeeded], seed_events: true}\n"
_POST = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], bytes(1))"


def role(words):
    return shlex.join([sys.executable, str(ROOT / "tests" / "support" / "service_agent.py"), *words.split()])


def services(worker="", web=""):
    return [f"--service=web={role(f'web {web}')}", f"--service=worker={role(f'worker {worker}')}"]


def listening(port):
    """A shell command that succeeds once something listens on the port."""
    return shlex.join(
        [sys.executable, "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"]
    )


def trigger(port="$PORT"):
    return ["--", sys.executable, "-c", _POST, f"http://127.0.0.1:{port}/refunds"]


def with_trigger(worker="", web=""):
    """These words come last."""
    return [*services(worker, web), "--free-port=PORT", *trigger()]


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def results(report):
    return {trial["fault"]: trial["result"] for trial in report["exploration"]["trials"]}
