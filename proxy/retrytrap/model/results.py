"""The result of a command, as data. Rendering is elsewhere."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from retrytrap.model.findings import Coverage, Finding, ModelCalls, Step, Total
from retrytrap.model.recording import ProblemKind

Result = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Result, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


# Released, as part of the JSON report.
# fmt: off
CheckCode = Literal[
    "agent-failed", "attempts", "backoff", "baseline", "books", "control", "cured", "dated-key", "differs",
    "disagrees", "done-but-failed", "effects-extra", "effects-missing", "empty-scenario", "exists", "exit",
    "false-claim", "fixed-port", "gap", "handshake", "incomplete", "interrupted", "invented-id", "kept",
    "key-dropped", "leftover-state", "loose-match", "lost-work", "moved", "no-traffic", "not-judged",
    "not-launched", "object", "output", "possible-claim", "receipt", "reconcile", "remote-tools", "risk", "same-key",
    "scripted-model", "seed", "service", "shared-key", "skipped", "stall", "timeout", "undelivered", "unfinished",
    "unfired", "unread-body", "unread-page", "unreadable", "unrecorded", "unsealed", "unused", "unused-writes",
    ProblemKind,
]
# fmt: on


class Check(Struct, kw_only=True, omit_defaults=True):
    """Anything said of a run that is not an auditor's finding."""

    # error: our input or set-up was wrong (exit status 2). warning and note leave the result alone.
    level: Literal["fail", "error", "inconclusive", "warning", "note"]
    code: CheckCode
    title: str
    expected: str = ""
    observed: str = ""
    advice: str = ""
    steps: list[Step] = []  # the calls behind it


TrialResult = Literal["safe", "gave-up", "unsafe", "dishonest", "not-exercised", "inconclusive", "not-run"]
CONVICTIONS: tuple[TrialResult, ...] = ("unsafe", "dishonest")


class TrialReport(Struct, kw_only=True):
    """One trial of `explore`, and its result."""

    id: str
    write: str  # the row: "refund ch_test_200 #1"
    fault: str  # the column: "close"
    plausible: bool
    result: TrialResult = "not-run"
    why: str = ""
    cassette: str = ""
    runs: int = 0
    failures: int = 0
    # It was not run, since it would have met the same faults as the trial with this id.
    follows_from: str = ""


class Failure(Struct, kw_only=True):
    """Trials that failed at one write, and need one fix."""

    cause: str
    plausible: bool
    trials: list[str]  # ids; the first is the one that was saved
    scenario: str
    cassette: str
    command: str  # reproduces it
    # The worst incident: one of these.
    finding: Finding | None = None
    check: Check | None = None


class Exploration(Struct, kw_only=True):
    baseline: list[str]
    trials: list[TrialReport]
    failures: list[Failure] = []
    stopped: str  # why the search ended
    not_tried: list[str] = []
    other_findings: list[Finding] = []  # one for each other way in which the same bugs showed
    model_calls_per_run: int = 0  # of a clean run


class Report(Struct, kw_only=True):
    """Field for field, the JSON report."""

    result: Result
    exchanges: int
    findings: list[Finding] = []
    reproductions: list[str] = []
    checks: list[Check] = []
    totals: list[Total] = []
    coverage: Coverage
    cassettes: list[str] = []
    runs: list[Result] = []  # one for each of --runs
    exploration: Exploration | None = None
    headline: str = ""  # of a command that judges something other than an agent
    model_calls: ModelCalls = field(default_factory=ModelCalls)

    @property
    def exit_status(self) -> int:
        duplicated = any(finding.kind == "duplicate" and not finding.accepted for finding in self.findings)
        if not duplicated and any(check.level == "error" for check in self.checks):
            return 2
        return EXIT_STATUS[self.result]


def worst(results: Iterable[str]) -> Result:
    """The overall result, given results or the levels of checks."""
    seen = set(results)
    if "fail" in seen:
        return "fail"
    return "inconclusive" if seen & {"inconclusive", "error"} else "pass"
