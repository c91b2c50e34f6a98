"""Puts a verdict into words."""

from collections.abc import Iterable, Sequence

from retrytrap.judge.verdict import Verdict, combine, totals
from retrytrap.model.results import Check, Report
from retrytrap.report.account import finding_among_objects
from retrytrap.report.findings import finding_of
from retrytrap.report.remarks import check_of


def report_of(verdict: Verdict) -> Report:
    return Report(
        result=verdict.result,
        exchanges=verdict.coverage.exchanges,
        findings=[*map(finding_of, verdict.anomalies), *map(finding_among_objects, verdict.in_account)],
        checks=list(map(check_of, verdict.remarks)),
        totals=totals(verdict.anomalies, verdict.in_account),
        coverage=verdict.coverage,
        model_calls=verdict.model_calls,
    )


def report_of_runs(verdicts: Sequence[Verdict], *, are_repeats: bool = False) -> Report:
    """One report of runs that we recorded. `are_repeats` says that they come from --runs."""
    combined = combine(verdicts)
    report = report_of(combined)
    report.checks = said_once(report.checks) if len(verdicts) > 1 else report.checks
    report.cassettes = [source.path for source in combined.sources]
    report.runs = [verdict.result for verdict in verdicts] if are_repeats else []
    return report


def said_once(checks: Iterable[Check]) -> list[Check]:
    """Leaves out each check that another run has given already."""
    return list({(check.level, check.title): check for check in checks}.values())
