"""A planned trial, and the runs that it has had."""

from dataclasses import dataclass, field

from retrytrap.explore.plan import Planned
from retrytrap.explore.runner import Run
from retrytrap.model.results import TrialReport, TrialResult

_WORST_FIRST: tuple[TrialResult, ...] = (
    "unsafe",
    "dishonest",
    "inconclusive",
    "not-exercised",
    "gave-up",
    "safe",
)


@dataclass(eq=False)
class TrialRuns:
    planned: Planned
    runs: list[Run] = field(default_factory=list)
    finished: bool = False

    @property
    def worst(self) -> Run:
        return min(self.runs, key=lambda run: _WORST_FIRST.index(run.verdict.result))

    def report(self) -> TrialReport:
        planned = self.planned
        report = TrialReport(
            id=planned.id, write=planned.subject, fault=planned.fault, plausible=planned.plausible
        )
        if self.finished:
            report.result, report.why, _ = self.worst.verdict
            report.cassette, report.runs = self.worst.recording.path, len(self.runs)
            report.failures = sum(run.verdict.result in _WORST_FIRST[:2] for run in self.runs)
        return report
