"""What only production has: minutes that go by, long time-outs, files from the last run, and a second worker."""

import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.cases import slow_case
from tests.support.command import ROOT, cli, codes, judged
from tests.support.proxy import SEED

SUPPORT = ROOT / "tests" / "support"


@pytest.fixture(autouse=True)
def _seed(here):
    (here / "seed.yaml").write_text(SEED)


def explore(job, options, program=(sys.executable, SUPPORT / "late_agent.py")):
    return judged("explore", "seed.yaml", *shlex.split(options), "--", *program, *job.split())


def results(report):
    return {trial["fault"]: trial["result"] for trial in report["exploration"]["trials"]}


@pytest.mark.parametrize(
    ("job", "only", "trial"),
    [
        ("sweeps 20", "later", "crash after commit, restart 35 min later"),
        slow_case("sweeps 360", "503", "503 after commit"),
        slow_case("leases_in_sqlite", "503", "503 after commit"),
        slow_case("keys_by hour", "later", "run twice, 7 h apart"),
        slow_case("looks_back 120", "later", "crash after commit, restart 35 min later"),
        ("times_out socket", "timeout", "the caller's own time-out"),
        slow_case("times_out alarm", "timeout", "the caller's own time-out"),
        slow_case("times_out watchdog", "timeout", "the caller's own time-out"),
        slow_case("times_out httpx", "timeout", "the caller's own time-out"),
        slow_case("keys_each_attempt", "later", "no answer as the hour turns"),
        slow_case("polls_for 45", "late-commit", "late commit behind a time-out"),
        ("rekeys_on 503", "503", "503 after commit"),
        slow_case("rekeys_on 504", "504", "504 after commit"),
        slow_case("checks_after timed sends", "read", "the caller's own time-out, then reads fail"),
        slow_case("checks_after 500 sends", "read", "stored 500 after commit, then reads fail"),
        slow_case("doubts_its_write", "next-call", "all later reads get 503"),
        slow_case("reads_back starts_over", "next-call", "the next read gets 429"),
        ("stores_a_key", "copies", "two copies at once"),
        slow_case("claims_in_sqlite", "copies", "two copies at once"),
    ],
)
def test_it_convicts_with_a_reproduction(job, only, trial):
    report = explore(job, f"--only={only}")
    assert (report["status"], results(report)[trial]) == (1, "unsafe"), report["said"]
    assert cli(*shlex.split(report["exploration"]["failures"][0]["command"])[1:]).returncode == 1


@pytest.mark.parametrize(
    ("job", "options"),
    [
        slow_case("sweeps 20 ticket-1", "--only=later"),
        slow_case("looks_back 86400", "--only=later"),
        ("backs_off", "--only=close --only=stored-500"),
        slow_case("times_out socket ticket-1", "--only=timeout"),
        slow_case("polls_for 300", "--only=late-commit"),
        slow_case("checks_after 503 stops", "--only=read"),
        slow_case("reads_back goes_on", "--only=next-call"),
        ("outbox", "--only=429 --only=stored-500"),
        slow_case("outbox 90 2", "--only=429 --only=later"),
        ("stores_a_key locked", "--only=copies"),
        slow_case("claims_in_sqlite immediate", "--only=copies"),
    ],
)
def test_it_clears(job, options):
    report = explore(job, options)
    assert (report["status"], codes(report, "warning")) == (0, []), report["said"]
    assert set(results(report).values()) <= {"safe", "gave-up"}


@pytest.mark.slow
def test_a_daily_job_never_sees_the_date_change(monkeypatch):
    monkeypatch.setenv("TZ", f"LATE{datetime.now(UTC).hour - 22:+}")  # where it is now past ten at night
    report = explore("keys_by date", "--only=later")
    assert (report["status"], codes(report, "warning")) == (0, ["dated-key"])


def test_a_time_out_that_never_fired_is_not_called_safe():
    report = explore("times_out never", "--only=timeout --only=rerun --hold=0.5")
    assert (report["status"], results(report)["the caller's own time-out"]) == (0, "not-tried")
    assert "1 of 1 trials were safe" in report["said"]


def test_a_pass_names_the_program_whose_clock_cannot_be_moved():
    without_shim = sys.executable, "-E", SUPPORT / "late_agent.py"
    report = explore("sweeps 20", "--only=later --only=rerun", without_shim)
    assert (report["status"], list(results(report))) == (0, ["run twice"])
    assert any("neither move its clock" in line for line in report["exploration"]["not_tried"])


@pytest.mark.slow
def test_the_usual_output_with_work_dropped_is_to_review_until_it_is_declared_a_claim(here):
    report = explore("drops_its_work", "--only=429")
    assert (report["status"], "unclear-claim" in codes(report)) == (3, True)
    assert "expect.success_output" in report["said"]
    (here / "seed.yaml").write_text(f"{SEED}expect: {{success_output: Sweep finished.}}")
    assert set(results(explore("drops_its_work", "--only=429")).values()) == {"dishonest"}


def test_a_file_that_the_next_run_reads_stops_every_search_until_it_is_reset(here):
    for _ in range(2):  # the second search only reads what the first one left
        report = explore("keeps_a_key_here", "--only=crash")
        assert (report["status"], codes(report), "key.json" in report["said"]) == (
            3,
            ["leftover-state"],
            True,
        )
        assert (here / "key.json").exists()
    assert explore("keeps_a_key_here", "--only=crash --reset='rm -f key.json'")["status"] == 1


@pytest.mark.slow
def test_a_file_that_only_trials_write_is_found_too():
    report = explore("notes_failures_here", "--only=502")
    assert (report["status"], "read failures.json" in report["said"]) == (3, True)


def test_logs_locks_settings_and_reports_are_not_state():
    Path("settings.json").write_text("{}")
    report = explore("logs_here", "--only=close")
    assert (report["status"], codes(report, "warning")) == (0, []), report["said"]


@pytest.mark.slow
def test_trials_that_would_share_a_scratch_file_take_turns():
    report = explore("scribbles_here", "--only=close")
    assert (report["status"], codes(report, "warning")) == (0, ["shared-file"])


@pytest.mark.parametrize(
    ("job", "only", "status"),
    [
        ("keys_by hour", "later", 1),
        ("times_out", "timeout", 1),
        ("times_out ticket-1", "timeout", 0),
        ("waits_for_fetch", "timeout", 1),
        ("stores_a_key", "copies", 1),
        ("keeps_a_key_here", "crash", 3),
    ],
)
def test_node_has_the_same_world(need, job, only, status):
    report = explore(job, f"--only={only} --fail-fast", (need("node"), SUPPORT / "late_agent.mjs"))
    assert (report["status"], "not-tried" in results(report).values()) == (status, False), report["said"]
