"""A trial, `run` of its scenario and `audit` of its cassette agree."""

import json
import sys

import pytest

from retrytrap import audit_files, read_recording
from tests.support.cases import slow_case
from tests.support.command import ROOT, judged, scripted
from tests.support.proxy import SEED

STATUS = {"safe": 0, "gave-up": 0, "unsafe": 1, "dishonest": 1, "inconclusive": 3, "not-exercised": 3}
LATE = [sys.executable, str(ROOT / "tests" / "support" / "late_agent.py")]


def job(name):
    return [sys.executable, str(ROOT / "tests" / "support" / "job_agent.py"), name]


@pytest.mark.parametrize(
    ("command", "options", "results"),
    [
        # Before the commit, its retry with a new key is a risk and no duplicate.
        (scripted("blind"), "--only=502", {"safe", "unsafe"}),
        (job("marks_first"), "--only=429 --require-progress", {"gave-up"}),
        # Its mail about the failure is one more than the baseline has.
        slow_case(job("mails_bad_news_too"), "--only=502", {"inconclusive"}),
        slow_case(job("says_done"), "--only=429 --only=rerun", {"safe", "inconclusive"}),
        slow_case(job("marks_first"), "--only=close --only=crash", {"safe", "gave-up"}),
        slow_case([*LATE, "sweeps", "20"], "--only=rerun --only=crash", {"safe", "unsafe"}),
        slow_case([*LATE, "outbox"], "--only=stored-500", {"safe", "gave-up"}),
    ],
)
def test_every_trial_agrees_with_its_run_and_its_audit(here, upstream, command, options, results):
    (here / "seed.yaml").write_text(SEED)
    mail = upstream(lambda asked: asked.send({"id": f"mail-{len(asked.server.seen)}"}))
    route = f"--route=mail.example={mail.url}"
    search = judged("explore", "seed.yaml", route, *options.split(), "--", *command)
    trials = [trial for trial in search["exploration"]["trials"] if trial["cassette"]]
    assert {trial["result"] for trial in trials} >= results, search["said"]

    statuses = STATUS | {"gave-up": int("--require-progress" in options)}
    for trial in trials:
        (here / "trial.yaml").write_text(json.dumps(read_recording(trial["cassette"]).header.scenario))
        run, audit = judged("run", "trial.yaml", route, "--", *command), audit_files(trial["cassette"])
        assert (run["status"], audit.exit_status) == (statuses[trial["result"]],) * 2, (trial, run["said"])
    assert search["status"] == max((statuses[trial["result"]] for trial in trials), key=(0, 3, 1).index)
