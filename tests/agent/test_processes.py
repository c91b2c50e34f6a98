"""The agent's process: its last requests, its terminal, and all that it starts."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from retrytrap import read_recording, run_scenario
from retrytrap.agent.seccomp import why_unavailable
from tests.support.command import COMMAND, ROOT, cli, judged
from tests.support.upstream import until

pytestmark = pytest.mark.usefixtures("here")
LEAVING = [sys.executable, str(ROOT / "tests" / "support" / "leaving_agent.py")]
ROOMY = "seed: {charges: [{id: ch_test_200, amount: 200000}]}\n"
ONE_REFUND = "expect: {effects: [{operation: refund, amount: 7500}]}\n"


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize("route", ["proxy", "direct", "direct-by-proxy"])
def test_what_an_agent_sends_as_it_exits_is_recorded(here, route, ending, count):
    (here / "s.yaml").write_text(ROOMY + ONE_REFUND)
    report = run_scenario("s.yaml", [*LEAVING, route, ending, str(count)], cassette="x.cassette")
    answers = [exchange.outcome.answer.status for exchange in read_recording("x.cassette").exchanges]
    assert (answers, report.result) == ([200] * count, "pass" if count == 1 else "fail")


@pytest.mark.parametrize("route", ["proxy", "direct"])
def test_so_it_is_from_an_isolated_agent(here, route):
    if reason := why_unavailable():
        pytest.skip(reason)
    (here / "s.yaml").write_text(ROOMY + ONE_REFUND)
    report = judged("run", "s.yaml", "--isolate", "--", *LEAVING, route, "close", "3")
    assert (report["exchanges"], report["status"]) == (3, 1)


def test_it_reaches_an_outside_upstream_as_it_would_without_us(upstream):
    server = upstream()
    cli("record", "--upstream", server.url, "--", *LEAVING, "proxy", "close", "1")
    assert len(server.seen) == 1


DAEMON = (
    "import os, time; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), flush=True); time.sleep(100)"
)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGQUIT, signal.SIGTERM, "our whole group"])
def test_nothing_outlives_us(here, ending):
    # Only Linux can hold on to a daemon that has also cleared its environment.
    clear = "env -i" if sys.platform == "linux" else ""
    script = f"""trap '' INT TERM HUP; {clear} {sys.executable} -c '{DAEMON}' > daemon
        sleep 100 & until [ -s daemon ]; do sleep 0.05; done; echo $! $$ $(cat daemon) > draft; mv draft pids; wait"""
    with subprocess.Popen([*COMMAND, "run", "--", "sh", "-c", script], start_new_session=True) as run:
        until((here / "pids").exists)
        family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        family += map(int, (here / "pids").read_text().split())
        os.killpg(run.pid, signal.SIGKILL) if isinstance(ending, str) else run.send_signal(ending)
    try:
        until(lambda: not any(map(is_running, family)), 10)
    finally:
        for pid in filter(is_running, family):
            os.kill(pid, signal.SIGKILL)


def test_a_script_that_signals_its_group_does_not_reach_us():
    ended = cli("run", "--cassette", "x.cassette", "--", "sh", "-c", "kill 0", start_new_session=True)
    [note] = [note for note in read_recording("x.cassette").notes if note.kind == "exit"]
    assert (ended.returncode, note.status, note.ended_by) == (1, -signal.SIGTERM, "")


def test_a_program_that_cannot_start_is_a_clear_error(here):
    (here / "agent").write_text("#!/no/such/interpreter\n")
    (here / "agent").chmod(0o755)
    ended = cli("run", "--cassette", "x.cassette", "--", "./agent")
    assert (ended.returncode, "#! line" in ended.stderr, (here / "x.cassette").exists()) == (2, True, False)


@contextlib.contextmanager
def at_a_terminal(program):
    keyboard, terminal = pty.openpty()
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [*COMMAND, "record", "--cassette", "x.cassette", "--", sys.executable, "-c", program]
    with subprocess.Popen([sys.executable, "-c", log_in, *command], stdin=terminal) as run:
        try:
            yield run, keyboard
        finally:
            run.kill()
            os.close(keyboard)
            os.close(terminal)


def said():
    return next(note for note in read_recording("x.cassette").notes if note.kind == "exit")


def test_the_agent_can_ask_at_the_terminal():
    with at_a_terminal("print('got', open('/dev/tty').readline().strip(), input())") as (run, keyboard):
        os.write(keyboard, b"yes\nagain\n")
        run.wait(60)
    assert said().text == "got yes again\n"


def test_ctrl_c_at_the_terminal_reaches_the_agent_once(here):
    program = """import pathlib, time
try:
    pathlib.Path("ready").touch(); time.sleep(100)
except KeyboardInterrupt:
    time.sleep(0.2); print("tidied up")"""
    with at_a_terminal(program) as (run, keyboard):
        until((here / "ready").exists)
        os.write(keyboard, b"\x03")
        assert run.wait(60) == 3
    assert (said().text, said().ended_by) == ("tidied up\n", "interrupt")
