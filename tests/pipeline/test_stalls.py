"""A client that waits on us times out and retries. So we never keep it waiting, and say so if we did."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from retrytrap import audit_files, read_recording
from tests.support.command import COMMAND, ROOT, cli, judged, scripted
from tests.support.upstream import until

pytestmark = pytest.mark.usefixtures("here")
IMPATIENT = [sys.executable, str(ROOT / "tests" / "support" / "impatient_agent.py")]


def refunder(incoming):
    made = {"id": f"re_{len(incoming.server.seen)}", "object": "refund", "charge": "ch_1", "amount": 7500}
    incoming.send(made | {"currency": "usd"})


@contextlib.contextmanager
def recording(*words, **streams):
    command = [*COMMAND, "record", "--cassette", "x.cassette", "--json", "report.json", *map(str, words)]
    with subprocess.Popen(command, **streams) as run:
        try:
            yield run
        finally:
            run.kill()


@pytest.fixture(params=["stdout", "stdout and stderr"])
def unread(request):
    """A pipe that nobody reads yet, as the streams to give a process, and its other end."""
    reading, writing = os.pipe()
    with open(writing, "wb") as writer, open(reading, "rb") as reader:
        yield (
            {"stdout": writer, "stderr": writer if "stderr" in request.param else subprocess.DEVNULL},
            reader,
        )


@pytest.mark.parametrize("blocking", [True, False])
def test_a_paused_reader_holds_up_no_request_and_loses_no_output(here, upstream, unread, blocking):
    server, (streams, reader) = upstream(refunder), unread
    os.set_blocking(streams["stdout"].fileno(), blocking)
    with recording("--upstream", server.url, "--", *IMPATIENT, 5, 300_000, **streams) as run:
        streams["stdout"].close()
        until((here / "report.json").exists)
        assert (len(server.seen), (here / "timed-out").exists()) == (1, False)
        assert b"x" * 300_000 + b"\n" in reader.read()
        assert run.wait(60) == 0


@pytest.mark.parametrize(("ending", "ended_by"), [("--timeout=2", "timeout"), (signal.SIGTERM, "interrupt")])
def test_a_run_can_be_ended_while_its_reader_pauses(here, unread, ending, ended_by):
    options = [ending] if isinstance(ending, str) else []
    script = "head -c 300000 /dev/zero; touch logged; sleep 100"
    with recording(*options, "--", "sh", "-c", script, **unread[0]) as run:
        if not options:
            until((here / "logged").exists)
            run.send_signal(ending)
        assert run.wait(30) in (1, 3)
    recorded = read_recording("x.cassette")
    assert (recorded.sealed, [n.ended_by for n in recorded.notes if n.kind == "exit"]) == (True, [ended_by])


def test_so_it_can_with_the_report_on_that_pipe(unread):
    words = [
        *COMMAND,
        "record",
        "--timeout=2",
        "--junit",
        "-",
        "--",
        "sh",
        "-c",
        "head -c 300000 /dev/zero; sleep 100",
    ]
    assert subprocess.run(words, timeout=60, **unread[0]).returncode == 1


def test_a_report_that_cannot_be_written_is_an_error():
    if not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    with open("/dev/full", "w") as full:
        ended = subprocess.run(
            [*COMMAND, "record", "--json", "-", "--", "true"], stdout=full, stderr=subprocess.PIPE
        )
    assert (ended.returncode, b"No space left" in ended.stderr) == (2, True)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_an_export_that_is_suspended_on_a_full_pipe_is_whole(unbuffered, blocking):
    cli("record", "--cassette", "x.cassette", "--", "seq", "50000")
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with (
        open(reading, "rb") as reader,
        subprocess.Popen([*COMMAND, "export", "x.cassette"], stdout=writing, env=env) as run,
    ):
        os.close(writing)
        reader.peek()
        time.sleep(0.3)
        run.send_signal(signal.SIGSTOP)
        os.waitpid(run.pid, os.WUNTRACED)
        run.send_signal(signal.SIGCONT)
        assert (json.load(reader)["sealed"], run.wait(60)) == (True, 0)


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_closed_stream_does_not_change_the_result(closing):
    words = [*COMMAND, "run", "refund-retry", "--", *scripted("stable")]
    assert subprocess.run(["sh", "-c", f'"$@" {closing}', "sh", *words], timeout=60).returncode == 0


def test_an_agent_is_held_to_the_pace_of_its_reader(here, unread):
    streams, reader = unread
    with recording("--", "sh", "-c", "head -c 40000000 /dev/zero; touch logged", **streams) as run:
        streams["stdout"].close()
        first = reader.read(1)
        time.sleep(1)
        assert not (here / "logged").exists()
        assert (first + reader.read()).count(0) == 40_000_000
        run.wait(60)


def test_a_stall_in_which_the_agent_gave_up_is_owned_up_to(here, upstream):
    started = threading.Event()

    def suspend_then_answer(incoming):
        if len(incoming.server.seen) == 1:
            started.wait()
            run.send_signal(signal.SIGSTOP)
        refunder(incoming)

    server = upstream(suspend_then_answer)
    with recording("--upstream", server.url, "--", *IMPATIENT, 2) as run:
        started.set()
        until((here / "timed-out").exists)
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 1
    assert read_recording("x.cassette").exchanges[0].outcome.seen is None
    [check] = json.loads((here / "report.json").read_text())["checks"]
    assert check["title"].endswith("while the agent gave up on #1, which may be the cause")
    assert [found.title for found in audit_files("x.cassette").checks] == [check["title"]]


def test_retries_that_piled_up_in_a_stall_are_not_sent(here, upstream):
    server = upstream(refunder)
    script = 'touch started; until [ -e stopped ]; do sleep 0.05; done; exec "$@"'
    with recording("--upstream", server.url, "--", "sh", "-c", script, "sh", *IMPATIENT, 0.5) as run:
        until((here / "started").exists)
        run.send_signal(signal.SIGSTOP)
        (here / "stopped").touch()
        until((here / "done").exists)
        run.send_signal(signal.SIGCONT)
        assert (run.wait(60), server.seen) == (3, [])
    assert [exchange.outcome.sent for exchange in read_recording("x.cassette").exchanges] == [False] * 3


SUSPENDS_US = """
import os, pathlib, signal, sys, psutil, urllib.request
retrytrap = psutil.Process().parents()[1]  # above the supervisor
with open("runs", "ab") as tally:
    suspends = tally.tell() < int(sys.argv[1])
    tally.write(b".")
url, key = os.environ["RETRYTRAP_DIRECT"] + "/v1/refunds", {"Authorization": "Bearer sk_test_1"}
request = urllib.request.Request(url, b"charge=ch_test_200&amount=7500", key)
if suspends:
    retrytrap.suspend()
    try:
        urllib.request.urlopen(request, timeout=1)
    except OSError:
        retrytrap.resume()
urllib.request.urlopen(request)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("stalls", "status"), [(1, 0), (2, 1)])
def test_explore_runs_a_stalled_trial_again_and_owns_up_to_a_second_stall(stalls, status):
    report = judged(
        "explore", "refund-retry", "--only", "429", "--", sys.executable, "-c", SUSPENDS_US, stalls
    )
    assert (report["status"], "which may be the cause" in report["said"]) == (status, status == 1)
