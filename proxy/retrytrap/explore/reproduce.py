"""Groups failed trials by cause, and saves for each a scenario that fails again."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from retrytrap.explore.folder import save_scenario
from retrytrap.explore.runner import Interrupted, Run, TrialRunner
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.findings import Finding
from retrytrap.model.results import Failure

_CONFIRMATIONS = 2
_MOST_CANDIDATES = 3
# An agent that is wrong one time in three gets through this many runs once in 25,000.
_RUNS_IF_IT_VARIES = 25


class Reproducer:
    def __init__(self, runner: TrialRunner, command_for: Callable[[str], str]) -> None:
        self._runner = runner
        self._command_for = command_for
        self._failing = ("unsafe", "dishonest", *["gave-up"] * runner.settings.require_progress)

    async def failures(
        self, trials: list[TrialRuns], *, may_run: bool
    ) -> tuple[list[Failure], list[Finding]]:
        groups: defaultdict[tuple[str, bool], list[TrialRuns]] = defaultdict(list)
        for trial in sorted(trials, key=_size):
            if self._fails(trial.worst):
                groups[trial.worst.verdict.cause, trial.planned.plausible].append(trial)
        # If we cannot find out whether the agent varies, it might.
        varies = not may_run or self._shows_variation(trials)
        for group in groups.values() if may_run else ():
            varies |= not await self._put_a_sure_one_first(group)
        chosen = sorted(groups.values(), key=lambda group: not group[0].planned.plausible)
        findings = [
            f for group in chosen for f in group[0].worst.report.findings if f.kind in ("duplicate", "risk")
        ]
        return [self._saved(group, varies) for group in chosen], findings

    def _fails(self, run: Run) -> bool:
        return run.verdict.result in self._failing

    def _shows_variation(self, trials: list[TrialRuns]) -> bool:
        """Whether one trial's runs differ, or those of trials that lose every answer to one write."""
        results: defaultdict[str, set[bool]] = defaultdict(set)
        for trial in trials:
            planned = trial.planned
            lost = planned.plausible and planned.loses_every_answer
            results[planned.subject if lost else planned.id].update(map(self._fails, trial.runs))
        return any(len(seen) > 1 for seen in results.values())

    async def _put_a_sure_one_first(self, group: list[TrialRuns]) -> bool:
        """Returns whether the smallest was sure. If none is, the one that failed most often comes first."""
        scores = []
        for trial in group[:_MOST_CANDIDATES]:
            scores.append(await self._confirmations(trial))
            if scores[-1] == _CONFIRMATIONS:
                break
        group.insert(0, group.pop(scores.index(max(scores))))
        return scores[0] == _CONFIRMATIONS

    async def _confirmations(self, trial: TrialRuns) -> int:
        names = (f"{trial.planned.id}.again-{number + 1}" for number in range(_CONFIRMATIONS))
        try:
            return sum([self._fails(await self._runner.run(name, trial.planned.scenario)) for name in names])
        except Interrupted:
            return 0

    def _saved(self, group: list[TrialRuns], varies: bool) -> Failure:
        planned, run = group[0].planned, group[0].worst
        result, _, cause = run.verdict
        scenario = replace(planned.scenario, description=f"{planned.fault} on {planned.subject}: {cause}.")
        if result == "gave-up":
            scenario.expect = replace(scenario.expect, may_give_up=False)
        if varies:
            scenario = replace(scenario, runs=_RUNS_IF_IT_VARIES, stop_on_failure=True)
        path = str(save_scenario(self._runner.folder, planned.id, scenario, self._runner.options.config))
        return Failure(
            cause=cause,
            plausible=planned.plausible,
            trials=[trial.planned.id for trial in group],
            scenario=path,
            cassette=run.recording.path,
            command=self._command_for(path),
        )


def _size(trial: TrialRuns) -> tuple[bool, int, int]:
    """Money that moved makes a better case than a risk. Then the fewest faults, and the fewest exchanges."""
    report = trial.worst.report
    moved = any(finding.kind == "duplicate" for finding in report.findings)
    return not moved, len(trial.planned.scenario.faults), report.exchanges
