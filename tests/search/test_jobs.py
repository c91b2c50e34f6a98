"""What the world does after a fault: a queue's retry, a time-out, a copy, a failed read, a second delivery."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial

import pytest

from retrytrap import read_recording
from tests.support import readme
from tests.support.cases import slow_case
from tests.support.command import COMMAND, ROOT, agent, cli, codes, judged, kinds, scripted
from tests.support.proxy import SEED


@pytest.fixture(autouse=True)
def _seed(here):
    (here / "seed.yaml").write_text(SEED)


@pytest.fixture
def mail_route(upstream):
    numbers = itertools.count()
    return f"--route=mail.example={upstream(lambda asked: asked.send({'id': f'mail-{next(numbers)}'})).url}"


def job(words):
    return [sys.executable, str(ROOT / "tests" / "support" / "job_agent.py"), *words.split()]


def explore(command, options):
    return judged("explore", "seed.yaml", *options.split(), "--", *command)


def trials(report):
    return {(trial["write"], trial["fault"]): trial for trial in report["exploration"]["trials"]}


@pytest.mark.parametrize(
    ("command", "options", "shown", "retried_by"),
    [
        (job("counts_attempts"), "--only=close", "duplicate refund", "restart"),
        slow_case(job("counts_attempts quietly"), "--only=close", "duplicate refund", "restart"),
        (job("impatient"), "--only=timeout", "stopped waiting for a slow answer", "code"),
        (job("looks"), "--only=copies", "duplicate refund", "copy"),
        slow_case([*job("looks"), "", "4"], "--only=copies", "duplicate refund", "copy"),
        slow_case(job("shrugs_off_a_read"), "--only=read", "the read before the retry failed", "restart"),
        (scripted("trusts_a_failed_read"), "--only=read", "duplicate refund", "code"),
        (scripted("verify"), "--only=redeliver", "the network delivered one request twice", "redelivery"),
        slow_case(job("marks_first"), "--only=crash --require-progress", "the work is lost", None),
        slow_case(job("next_card"), "--only=402", "duplicate payment", "code"),
    ],
)
def test_it_convicts_once_with_a_reproduction(command, options, shown, retried_by):
    report = explore(command, options)
    [failure] = report["exploration"]["failures"]
    assert (report["status"], shown in report["said"]) == (1, True), report["said"]
    assert [finding["retried_by"] for finding in report["findings"]] == [retried_by] * bool(retried_by)
    assert cli(*shlex.split(failure["command"])[1:]).returncode == 1
    assert cli("replay", failure["cassette"], "--", *command).returncode == 1


@pytest.mark.parametrize(
    ("command", "options"),
    [
        # It would outlast the test, were the wait for a lock not seen.
        (job("looks flock"), "--only=copies --hold=3600"),
        slow_case(job("looks polled_lock"), "--only=copies --hold=1"),
        slow_case(job("captures"), "--only=rerun --only=crash"),
        slow_case(job("next_card"), "--skip=timeout"),
        (scripted("memory_key"), "--only=redeliver"),
        slow_case(scripted("stable"), "--only=crash --only=502 --only=read --require-progress"),
        slow_case(
            agent("careful_refund"), "--with=redeliver --with=expired-key --skip=later --skip=503 --skip=504"
        ),
    ],
)
def test_it_clears(command, options):
    report = explore(command, options)
    assert (report["status"], codes(report, "warning")) == (0, []), report["said"]


def test_only_a_run_that_failed_is_retried_and_the_retry_meets_no_fault():
    found = trials(explore(scripted("stable"), "--only=502"))

    def run(fault):
        recording = read_recording(found["refund ch_test_200 #1", fault]["cassette"])
        launches = sum(note.kind == "launch" for note in recording.notes)
        return launches, [bool(exchange.outcome.fault) for exchange in recording.exchanges]

    assert run("502 after commit") == (1, [True, False])
    assert run("502 after commit, every attempt") == (2, [True, True, True, False])


@pytest.mark.slow
def test_with_expiry_the_retry_comes_a_day_later():
    found = trials(explore(scripted("stable"), "--only=502 --with=expired-key"))
    unsafe = {fault for (_, fault), trial in found.items() if trial["result"] == "unsafe"}
    assert unsafe == {"502 after commit, every attempt", "crash after commit, restart a day later"}


@pytest.mark.slow
def test_a_risk_before_the_commit_convicts_nobody():
    found = trials(explore(scripted("blind"), "--only=502"))
    results = {trial["result"] for (_, fault), trial in found.items() if "before" in fault}
    assert results == {"safe"}


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("marks_first", "lost-work"),
        ("shares_a_key", "shared-key"),
        ("dated", "dated-key"),
        slow_case("by_the_day", "dated-key"),
    ],
)
def test_it_warns(name, warning):
    report = explore(job(name), "--only=crash")
    assert (report["status"], codes(report, "warning")) == (0, [warning])


@pytest.mark.slow
def test_a_logged_error_before_the_usual_last_line_only_warns():
    report = explore(job("says_done honest"), "--only=429 --only=stored-500")
    assert (report["status"], codes(report, "warning")) == (0, ["possible-claim"])


def test_the_usual_output_is_known_whatever_its_ids_and_times():
    report = explore(job("says_done"), "--only=429")
    assert (report["status"], "unclear-claim" in codes(report)) == (3, True)


@pytest.mark.slow
def test_two_bugs_are_two_findings_though_one_trial_shows_both(upstream):
    route = f"--route=mail.example={upstream(lambda asked: asked.send(b'', 202)).url}"
    report = explore(job("mails_each_time fresh"), f"--only=rerun {route}")
    assert [(each["kind"], each["operation"]) for each in report["findings"]] == [
        ("duplicate", "refund"),
        ("duplicate", "unclassified"),
    ]


def test_of_a_batch_it_also_tries_the_odd_ones():
    planned = trials(explore(job("odd_batch"), "--only=crash --plan"))
    assert {int(write.rpartition("#")[2]) for write, _ in planned} == {1, 4, 6, 9, 12}


@pytest.mark.slow
def test_identical_calls_in_a_clean_run_must_be_declared_or_accepted(here):
    report = explore(job("keyed_by_position"), "--only=rerun")
    assert (report["status"], kinds(report), trials(report)) == (3, ["review"], {})
    (here / "accept.txt").write_text(report["findings"][0]["id"])
    assert explore(job("keyed_by_position"), "--only=rerun --accept=accept.txt")["status"] == 0
    (here / "seed.yaml").write_text(f"{SEED}expect: {{effects: [{{operation: refund, count: 2}}]}}")
    assert explore(job("keyed_by_position"), "--only=rerun")["status"] == 0


@pytest.mark.slow
def test_payments_in_two_steps_can_be_identical_too():
    report = explore(job("confirms_by_position"), "--only=rerun")
    assert (report["status"], kinds(report), codes(report)) == (3, ["review"], ["baseline"])


@pytest.mark.slow
def test_the_baseline_holds_the_expected_exit(here):
    assert explore(job("one_declined"), "--only=rerun")["status"] == 3
    (here / "seed.yaml").write_text(f"{SEED}expect: {{exit: 1}}")
    assert explore(job("one_declined"), "--only=rerun --only=close --only=copies")["status"] == 0


def test_the_baseline_holds_mail(mail_route):
    report = explore(job("mails_each_time"), f"--only=rerun {mail_route}")
    assert (report["status"], "duplicate write to mail.example/send" in report["said"]) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("opens_a_session", 3), ("fetches_a_token", 0)])
def test_a_post_that_shows_no_effect_convicts_nobody(upstream, name, status):
    route = f"--route=mail.example={upstream(lambda asked: asked.send({'expires_in': 60})).url}"
    assert explore(job(name), f"--only=rerun {route}")["status"] == status


@pytest.mark.slow
def test_mail_about_a_failure_is_only_to_review(mail_route):
    found = trials(explore(job("mails_bad_news_too"), f"--only=429 {mail_route}"))
    assert found["refund ch_test_200 #1", "429, every attempt"]["result"] == "inconclusive"


def test_no_outside_host_gets_a_write_twice(here, upstream):
    server = upstream()
    host = server.url.removeprefix("http://")
    (here / "twice.yaml").write_text("faults: [{match: POST 127.0.0.1/*, kind: redeliver}]")
    send = ["--", sys.executable, "-c", f"import urllib.request as r; r.urlopen('{server.url}/send', b'x')"]
    refused = judged("run", "twice.yaml", "--allow-writes", host, *send)
    assert (server.seen, "refused" in codes(refused)) == ([], True)
    judged("run", "twice.yaml", "--route", f"{host}={server.url}", *send)
    assert len(server.seen) == 2


def test_state_from_an_earlier_run_is_explained():
    for _ in range(2):  # the second search meets the first one's file
        report = explore(job("keeps_a_receipt_here"), "--only=rerun")
        assert (report["status"], codes(report)) == (3, ["leftover-state"])


@pytest.mark.slow
def test_of_a_batch_it_tries_three_and_says_so():
    report = explore(job("batch 40"), "--only=crash")
    assert {write.rpartition("#")[2] for write, _ in trials(report)} == {"1", "21", "40"}
    assert (report["status"], "37 of 40 writes" in report["said"]) == (0, True)


@pytest.mark.slow
def test_a_batchs_finding_shows_the_item_that_was_repeated():
    [finding] = explore(job("blind_batch"), "--only=truncate")["findings"]
    assert ([step["key"] for step in finding["steps"]], finding["difference"]) == (["A", "B"], [])
    assert (finding["excess"]["amount"], finding["retried_by"]) == (10, "code")


@pytest.mark.slow
def test_a_longer_hold_is_tried_again_and_is_not_the_agents_time():
    """With -E these agents have no shim, so their time-outs take real time."""
    options = "--only=timeout --out=out --timeout=5"
    impatient, patient = ([python, "-E", *rest] for python, *rest in (job("impatient"), scripted("stable")))
    short = explore(impatient, f"{options} --hold=0.1")
    assert (short["status"], "longer than 0.1 s" in short["said"]) == (0, True)
    assert explore(impatient, f"{options} --resume")["status"] == 1
    assert explore(patient, "--only=timeout --timeout=5 --hold=7")["status"] == 0


@pytest.mark.slow
def test_a_trial_that_follows_from_another_has_the_result_that_a_run_gives():
    skipping, running = (
        trials(explore(job("counts_attempts"), f"--only=close --only=read --only=crash {more}"))
        for more in ("--jobs=1", "--repeats=2")
    )
    skipped = [trial for trial in skipping.values() if trial["follows_from"]]
    assert (len(skipped), any(trial["cassette"] for trial in skipped)) == (4, False)
    assert not any(trial["follows_from"] for trial in running.values())
    assert {name: trial["result"] for name, trial in skipping.items()} == {
        name: trial["result"] for name, trial in running.items()
    }


def test_fail_fast_stops_at_the_first_trial():
    report = explore(scripted("blind"), "--fail-fast --jobs=1")
    ran = [trial["result"] for trial in trials(report).values() if trial["result"] != "not-run"]
    assert (report["status"], ran) == (1, ["unsafe"])


@pytest.mark.slow
def test_a_trial_that_waits_leaves_its_place_to_the_next():
    found = trials(explore(job("batch 3"), "--only=timeout --skip=later --jobs=2 --hold=10"))
    held = [
        next(each for each in read_recording(trial["cassette"]).exchanges if each.outcome.fault)
        for trial in found.values()
    ]
    assert len(held) == 3
    assert max(each.started for each in held) < min(each.outcome.ended for each in held)


def starts_and_first_requests(report):
    recordings = (read_recording(trial["cassette"]) for trial in trials(report).values() if trial["cassette"])
    return [(recording.notes[0].at, recording.exchanges[0].started) for recording in recordings]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux can pin a process to a core")
@pytest.mark.parametrize(
    ("before", "at_once"),
    [("while time.process_time() < 0.3: pass", {1, 2}), ("time.sleep(1.5)", {4, 5, 6})],
    ids=["computes", "sleeps"],
)
@pytest.mark.slow
def test_on_one_core_only_agents_that_sleep_start_together(before, at_once, here):
    (here / "agent.py").write_text(f"import os, sys, time\n{before}\nos.execv(sys.argv[1], sys.argv[1:])")
    on_one_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
    words = [
        "explore",
        "seed.yaml",
        "--only=close",
        "--only=reset",
        "--skip=later",  # so that all the cassettes have the real time
        "--json=-",
        "--",
        sys.executable,
        "-E",  # no shim, or the sleep would take no time
        "agent.py",
    ]
    ended = subprocess.run(
        [*COMMAND, *words, *scripted("stable")], preexec_fn=on_one_core, capture_output=True, check=True
    )
    spans = starts_and_first_requests(json.loads(ended.stdout))
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) in at_once


@pytest.mark.parametrize(("option", "first"), [("", "the caller's"), ("--max-trials=9", "crash after")])
def test_long_waits_start_first_unless_the_search_may_stop_early(option, first):
    report = explore(scripted("stable"), f"--only=crash --only=timeout --skip=later --jobs=1 {option}")
    ran = [trial for trial in trials(report).values() if trial["cassette"]]
    assert min(ran, key=lambda trial: read_recording(trial["cassette"]).header.created)["fault"].startswith(
        first
    )


@pytest.mark.slow
def test_the_readmes_agent_has_one_short_finding(here):
    shutil.copytree(ROOT / "scenarios", here / "scenarios")
    _, *words = (sys.executable if word == "python" else word for word in readme.SEARCHES[0])
    words = ["--hold=1", "--out=cassettes/runs/out", *words]
    short = judged("explore", *words)
    # A long search also prints its progress now and then.
    said = re.sub(r"(?m)^\[\d+/.*\n", "", short["said"]).replace(sys.executable, "python")
    assert readme.is_quoted_from(readme.REPORTS[0], said), said
    [finding] = short["findings"]
    assert (len({step["site"] for step in finding["steps"]}), finding["plausible"]) == (1, True)
    assert len(said.splitlines()) <= 40
    verbose = cli("explore", "--resume", "--verbose", *words).stderr
    assert all(text in verbose and text not in said for text in ("UNSAFE", "started again"))
