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

    def trial(self) -> TrialReport:
        planned = self.planned
        trial = TrialReport(
            id=planned.id, write=planned.write, fault=planned.fault, plausible=planned.plausible
        )
        if self.finished:
            trial.result, trial.why, _ = self.worst.verdict
            trial.cassette, trial.runs = self.worst.recording.path, len(self.runs)
            trial.failures = sum(run.verdict.result in _WORST_FIRST[:2] for run in self.runs)
        return trial
