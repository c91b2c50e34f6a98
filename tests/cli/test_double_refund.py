"""The story that the product exists for, through the command line and the official SDK."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from retrytrap import audit_files, read_recording, run_scenario
from tests.support.command import COMMAND, ROOT, agent, cli, codes, judged, kinds, scripted
from tests.support.upstream import until

pytestmark = pytest.mark.usefixtures("here")
KEY = "sk_live_51PlantedSecret0123456789"


def test_the_demo_comes_out_as_it_should(here):
    ended = cli("demo")
    assert (ended.returncode, ended.stderr.count("\nPASS "), list(here.iterdir())) == (0, 2, [])


def test_a_blind_retry_is_convicted_when_run_audited_and_replayed(here):
    ran = judged(
        "run",
        "refund-retry",
        "--cassette",
        "blind.cassette",
        "--",
        *agent("blind_retry"),
        env={"STRIPE_API_KEY": KEY},
    )
    assert ran["said"].index("retrytrap: duplicate refund") < ran["said"].index("FAIL")
    assert "duplicate refund on ch_test_200: $150.00 refunded, $75.00 intended" in ran["said"]
    for report in (
        ran,
        judged("audit", "blind.cassette"),
        judged("replay", "blind.cassette", "--", *agent("blind_retry")),
    ):
        [finding] = report["findings"]
        assert (report["status"], report["result"], report["exchanges"]) == (1, "fail", 2)
        assert (finding["kind"], finding["operation"], finding["target"]) == (
            "duplicate",
            "refund",
            "ch_test_200",
        )
        assert finding["excess"] == {"amount": 7500, "currency": "usd"}
    cassette = here / "blind.cassette"
    assert (cassette.stat().st_mode & 0o777, b"Planted" in cassette.read_bytes()) == (0o600, False)


@pytest.mark.parametrize(("name", "status"), [("blind_retry", 1), ("verify_first", 0), ("same_key", 0)])
def test_the_stored_cassettes_replay(name, status):
    cassette = ROOT / "cassettes" / f"{name.replace('_', '-')}.cassette"
    assert (
        cli("replay", cassette, "--", *agent(name)).returncode == audit_files(cassette).exit_status == status
    )


def test_an_agent_that_does_nothing_does_not_pass():
    assert judged("run", "refund-retry", "--", *scripted("nothing"))["status"] == 1
    report = judged("run", "--", *scripted("nothing"))
    assert (report["status"], codes(report)) == (3, ["no-traffic"])


def test_an_agent_that_fails_with_no_fault_fails():
    report = run_scenario("charge-receipt", scripted("blind"))
    assert "agent-failed" in [check.code for check in report.checks if check.level == "fail"]


def test_json_on_standard_output_is_only_json():
    assert cli("run", "refund-retry", "--json", "-", "--", *scripted("stable")).stdout.startswith(
        '{\n  "result": "pass"'
    )


def test_a_live_key_is_swapped_for_a_dummy():
    assert "sk_test_" in cli("run", "--", "sh", "-c", "echo $MY_KEY", env={"MY_KEY": KEY}).stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "typo.yaml", "--", "true"], "typo.yaml:2: "),
        (["run", "refund-retyr", "--", "true"], "Did you mean 'refund-retry'?"),
        (["run", "refund-retry"], "no command"),
        (["run", "refund-retry", "--", "no-such-program"], "no such command"),
        (["run", "--cassette", "mine", "--", "true"], "--force"),
        (["run", "--cassette", "mine/x.cassette", "--", "true"], "cannot write"),
        (["run", "--json", "mine/x.json", "--", "true"], "cannot be written"),
        (["run", "--upstream", "twinn", "--", "true"], "--upstream"),
        (["run", "--tunnel", "*.stripe.com", "--", "true"], "--tunnel"),
        (["serve", "--port", "BUSY"], "in use"),
        (["serve", "--listen", "0.0.0.0"], "--token"),
        (["audit", "mine"], "is not a recording"),
        (["audit", "mine", "--json", "mine"], "already uses"),
        (["show", "absent"], "absent"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(here, words, said):
    (here / "mine").write_text("precious")
    (here / "typo.yaml").write_text("prompt: x\nfualts: []\n")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        ended = cli(*(word.replace("BUSY", str(busy.getsockname()[1])) for word in words))
    assert (ended.returncode, ended.stderr.count("\n"), said in ended.stderr) == (2, 1, True), ended.stderr
    assert ((here / "mine").read_text(), len(list(here.iterdir()))) == ("precious", 2)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 3), (signal.SIGTERM, 3), ("--timeout=4", 1)])
def test_no_process_is_left_behind(here, ending, status):
    script = "trap '' INT TERM; setsid sleep 100 & echo $! $$ > draft; mv draft pids; exec sleep 100"
    options = [ending] if isinstance(ending, str) else []
    with subprocess.Popen(
        [*COMMAND, "run", "--cassette", "x.cassette", *options, "--", "sh", "-c", script]
    ) as run:
        until((here / "pids").exists)
        if not options:
            os.kill(run.pid, ending)
        assert run.wait(60) == status
    time.sleep(0.1)
    assert not any(map(is_running, (here / "pids").read_text().split()))
    assert read_recording("x.cassette").sealed


def test_runs_are_counted_and_one_duplicate_fails():
    report = judged("run", "refund-retry", "--runs", "5", "--", *scripted("one_in_three"))
    assert (report["status"], kinds(report), len(report["cassettes"])) == (1, ["duplicate"], 5)
    assert "1 of 5 failed" in report["said"]


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["audit", ROOT / "cassettes" / "same-key.cassette"],
        ["show", ROOT / "cassettes" / "same-key.cassette"],
    ],
)
def test_reading_does_not_import_the_proxy(words):
    imported = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "retrytrap.cli" in imported
    assert "mitmproxy" not in imported
    assert "aiohttp" not in imported


def test_completion_offers_scenarios():
    asked = {
        "_RETRYTRAP_COMPLETE": "bash_complete",
        "COMP_WORDS": "retrytrap run refund-re",
        "COMP_CWORD": "2",
    }
    assert "refund-retry" in cli(env=asked).stdout
