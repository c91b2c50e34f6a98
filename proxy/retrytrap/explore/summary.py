"""What the report of a search says of its trials as a whole."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from retrytrap.explore.results import Run
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.results import Check, Failure, TrialReport, TrialResult


def incomplete(trials: list[TrialReport], unsettled: int, finished: list[TrialRuns]) -> Check:
    title = (
        f"{unsettled} of {len(trials)} trials gave no verdict" if unsettled else "the search is incomplete"
    )
    open_findings = (
        finding
        for trial in finished
        if trial.worst.verdict.result == "inconclusive"
        for finding in trial.worst.report.findings
        if not finding.accepted and finding.kind != "risk"
    )
    advice = next(
        (f"One trial found this: {each.headline}. To resolve it: {each.fix}." for each in open_findings),
        "",
    )
    return Check(level="inconclusive", code="incomplete", title=title, advice=advice)


def warnings_of(trials: list[TrialRuns], failing: Collection[TrialResult]) -> list[Check]:
    """The first of each kind, from trials that did not fail."""
    found: dict[str, Check] = {}
    for trial in sorted(trials, key=lambda trial: trial.planned.rank):
        planned, run = trial.planned, trial.worst
        for check in () if run.verdict.result in failing else run.report.checks:
            if check.code in ("lost-work", "possible-claim"):
                title = f"after {planned.fault} on {planned.subject}, {check.title}"
                found.setdefault(check.code, replace(check, title=title))
    return list(found.values())


def unfinished(trials: list[TrialRuns], *, failed: bool) -> list[Check]:
    """The first trial of each kind whose services let it down. Beside a conviction, they only warn."""
    found: dict[str, Check] = {}
    for trial in sorted(trials, key=lambda trial: trial.planned.rank):
        for check in trial.worst.report.checks if trial.worst.verdict.result == "inconclusive" else ():
            if check.code in ("service", "unfinished"):
                title = f"after {trial.planned.fault} on {trial.planned.subject}, {check.title}"
                found.setdefault(
                    check.code, replace(check, title=title, level="warning" if failed else check.level)
                )
    return list(found.values())


def model_notes(runs: list[Run]) -> list[Check]:
    """The first of each kind. That of loose matches is a clean run's, if it has one."""
    notes = (
        check
        for run in runs
        for check in run.report.checks
        if check.code in ("loose-match", "scripted-model")
    )
    return list({check.code: replace(check, observed="") for check in reversed(list(notes))}.values())


def headline(trials: list[TrialReport], failures: list[Failure], baseline: list[str]) -> str:
    results = Counter(each.result for each in trials)
    ran = len(trials) - results["not-run"]
    if failures:
        failed = len({trial for failure in failures for trial in failure.trials})
        return f"{len(failures)} bug{'s' * (len(failures) > 1)}, shown by {failed} of {ran} trials"
    if not ran:
        return f"no trial was run, of {len(trials)} planned" if baseline else "no trial could be planned"
    gave_up = f"; in {results['gave-up']} of them the agent gave up" if results["gave-up"] else ""
    return f"{results['safe'] + results['gave-up']} of {len(trials)} trials were safe{gave_up}"
