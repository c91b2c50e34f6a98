"""A planned trial, and the runs that it has had."""

from dataclasses import dataclass, field

from retrytrap.explore.plan import PlannedTrial
from retrytrap.explore.results import Run
from retrytrap.model.results import CONVICTIONS, TrialReport, TrialResult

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
    planned: PlannedTrial
    runs: list[Run] = field(default_factory=list)
    finished: bool = False
    follows_from: PlannedTrial | None = None  # then the runs are that trial's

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
        if self.follows_from:
            report.follows_from = self.follows_from.id
        elif self.finished:
            report.cassette, report.runs = self.worst.recording.path, len(self.runs)
            report.failures = sum(run.verdict.result in CONVICTIONS for run in self.runs)
        return report
