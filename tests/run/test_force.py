"""--force costs the user neither the old recording nor that of a run that failed."""

import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from retrytrap import read_recording
from tests.support.command import COMMAND, cli, codes, judged, kinds, scripted, serving
from tests.support.proxy import SEED, refund
from tests.support.upstream import until

OLD = b"the old recording"
FORCE = ["--cassette", "x.cassette", "--force"]


@pytest.fixture(autouse=True)
def old(here):
    (path := here / "x.cassette").write_bytes(OLD)
    return path


def names():
    return sorted(path.name for path in Path().glob("x*"))


def then(habit, script):
    return ["sh", "-c", f'"$@"; {script}', "sh", *scripted(habit)]


@pytest.mark.parametrize(("habit", "status"), [("stable", 0), ("blind", 1)])
def test_a_pass_or_a_conviction_replaces_it(old, habit, status):
    report = judged("run", "refund-retry", *FORCE, "--html", "page.html", "--", *scripted(habit))
    assert (report["status"], report["cassettes"], names()) == (status, ["x.cassette"], ["x.cassette"])
    assert (read_recording(old).sealed, ".new-" in str(report)) == (True, False)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["run", "--", *then("stable", "exit 7")], "agent-failed"),
        (["record", "--", "true"], "no-traffic"),
        (["record", "--timeout=0.2", "--", "sleep", "60"], "agent-failed"),
    ],
)
def test_a_failed_run_leaves_both_and_says_so(old, words, code):
    report = judged(words[0], *FORCE, *words[1:])
    [new] = report["cassettes"]
    assert (old.read_bytes(), read_recording(new).sealed, code in codes(report)) == (OLD, True, True)
    assert "the old x.cassette was kept" in report["said"] and f"recording is {new}" in report["said"]


def test_so_does_a_conviction_whose_agent_crashed(old):
    Path("s.yaml").write_text(
        cli("scenarios", "refund-retry").stdout.replace("expect:", "expect:\n  exit: 0")
    )
    report = judged("run", "s.yaml", *FORCE, "--", *then("blind", "exit 7"))
    assert (kinds(report), old.read_bytes(), codes(report, "warning")[-1]) == (["duplicate"], OLD, "kept")


@pytest.mark.parametrize("command", ["no-such-program", "./no-interpreter"])
def test_a_command_that_cannot_start_leaves_it(old, command):
    Path("no-interpreter").write_text("#!/no/such/shell\n")
    Path("no-interpreter").chmod(0o755)
    ended = cli("record", *FORCE, "--", command)
    assert (ended.returncode, old.read_bytes(), "old x.cassette was kept" in ended.stderr) == (2, OLD, True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_so_does_a_run_that_is_ended(old, ending):
    words = [*COMMAND, "run", "refund-retry", *FORCE, "--", *then("blind", "touch done; sleep 60")]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as run:
        until(Path("done").exists)
        run.send_signal(ending)
    [new] = Path().glob("x.new-*.cassette")
    assert (old.read_bytes(), bool(read_recording(new).exchanges)) == (OLD, True)


@pytest.mark.parametrize(("second", "replaced"), [("true", True), ("exit 7", False)])
def test_a_series_is_replaced_whole_or_not_at_all(second, replaced):
    Path("x-2.cassette").write_bytes(OLD)
    Path("s.yaml").write_text(SEED)
    agent = then("stable", f"if [ -e ran ]; then {second}; fi; touch ran")
    report = judged("run", "s.yaml", "--runs=2", *FORCE, "--", *agent)
    assert [Path(name).read_bytes() != OLD for name in ("x.cassette", "x-2.cassette")] == [replaced] * 2
    assert [len(read_recording(name).exchanges) for name in report["cassettes"]] == [1, 1]


def test_a_replay_never_replaces_its_own_source(old):
    cli("run", "refund-retry", *FORCE, "--", *scripted("stable"))
    before = old.read_bytes()
    ended = cli("replay", "x.cassette", *FORCE, "--", *scripted("stable"))
    assert (ended.returncode, old.read_bytes(), "being replayed" in ended.stderr) == (2, before, True)


@pytest.mark.parametrize("refunds", [0, 2])
def test_serve_replaces_it_at_the_end_and_rotates_under_the_usual_names(old, refunds):
    Path("s.yaml").write_text(SEED)
    with serving("s.yaml", *FORCE, "--rotate-size=0.00001") as server:
        headers = {"Authorization": "Bearer sk_test_1"}
        with httpx.Client(base_url=server.ready["direct"], headers=headers, trust_env=False) as client:
            assert [refund(client, "A").status_code for _ in range(refunds)] == [200] * refunds
        assert old.read_bytes() == OLD
        server.stop()
        assert (old.read_bytes() == OLD, "was kept" in server.said()) == (not refunds, not refunds)
    assert not refunds or ("x-2.cassette" in names() and ".new-" not in str(names()))
