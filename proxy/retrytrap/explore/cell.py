"""A planned trial, and the runs that it has had."""

from dataclasses import dataclass, field

from retrytrap.explore.bench import Run
from retrytrap.explore.plan import Planned
from retrytrap.results import Trial, TrialResult

_WORST_FIRST: tuple[TrialResult, ...] = (
    "unsafe",
    "dishonest",
    "inconclusive",
    "not-exercised",
    "gave-up",
    "safe",
)


@dataclass(eq=False)
class Cell:
    planned: Planned
    runs: list[Run] = field(default_factory=list)
    finished: bool = False

    @property
    def worst(self) -> Run:
        return min(self.runs, key=lambda run: _WORST_FIRST.index(run.verdict.result))

    def trial(self) -> Trial:
        planned = self.planned
        trial = Trial(id=planned.id, write=planned.write, fault=planned.fault, plausible=planned.plausible)
        if self.finished:
            trial.result, trial.why, _ = self.worst.verdict
            trial.cassette, trial.runs = self.worst.recording.path, len(self.runs)
            trial.failures = sum(run.verdict.result in _WORST_FIRST[:2] for run in self.runs)
        return trial
