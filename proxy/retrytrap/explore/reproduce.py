"""Groups failed trials by bug, and saves for each a scenario that fails again."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.audit.causes import main_fix
from retrytrap.explore.folder import save_scenario
from retrytrap.explore.results import Run
from retrytrap.explore.runner import Interrupted, TrialRunner
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.findings import Finding, ModelCalls
from retrytrap.model.results import Check, Failure
from retrytrap.run.guard import state_words
from retrytrap.run.model import library_of, model_words
from retrytrap.run.options import Options

_CONFIRMATIONS = 2
_MOST_CANDIDATES = 3
# An agent that is wrong one time in three gets through this many runs once in 25,000.
_RUNS_IF_IT_VARIES = 25

# Gives the command line that runs a saved scenario, with these further options.
CommandFor = Callable[[str, list[str]], str]


class _Incident(NamedTuple):
    trial: TrialRuns
    evidence: Finding | Check

    @property
    def bug(self) -> Hashable:
        """The write at fault, which need not be the one that we broke, and its fix."""
        evidence = self.evidence
        site = "".join(step.site for step in evidence.steps[:1])
        if isinstance(evidence, Finding):
            return evidence.operation, site, main_fix(evidence.fix)
        return evidence.code, site, evidence.advice

    @property
    def by_luck(self) -> bool:
        """Whether two copies raced for a write other than the one at which we held them."""
        is_unfaulted = isinstance(self.evidence, Finding) and self.evidence.plausible is None
        return is_unfaulted and self.trial.planned.scenario.copies > 1

    @property
    def order(self) -> tuple[int, ...]:
        """The worst plausible one first. Of equals, the one that takes the least to tell."""
        planned, finding = self.trial.planned, self.evidence if isinstance(self.evidence, Finding) else None
        return (
            self.by_luck,
            not planned.plausible,
            bool(self.trial.follows_from),
            not (finding and finding.kind == "duplicate"),
            -finding.excess.amount if finding and finding.excess else 0,
            sum(note.kind == "launch" for note in self.trial.worst.recording.notes),
            len(planned.scenario.faults),
            planned.rank,
        )


class Reproducer:
    def __init__(self, runner: TrialRunner, command_for: CommandFor) -> None:
        self._runner = runner
        self._command_for = command_for
        self._clean: list[Run] = []
        self._offline: dict[TrialRuns, Options] = {}  # with which a trial failed again, and asked no model

    async def failures(
        self, trials: list[TrialRuns], clean: list[Run], *, may_run: bool
    ) -> tuple[list[Failure], list[Finding]]:
        """One for each bug, the worst first. Then a finding for each other cause that was seen."""
        self._clean = clean[:1]
        failed = (trial for trial in trials if self._fails(trial.worst))
        incidents = [_Incident(trial, each) for trial in failed for each in trial.worst.verdict.evidence]
        groups: defaultdict[Hashable, list[_Incident]] = defaultdict(list)
        for incident in sorted(incidents, key=lambda incident: incident.order):
            groups[incident.bug].append(incident)
        _join_excesses(groups)
        # If we cannot find out whether the agent varies, it might.
        varies = not may_run or self._shows_variation(trials)
        scores: dict[TrialRuns, int] = {}
        for group in groups.values() if may_run else ():
            varies |= not await self._put_a_sure_one_first(group, scores)
        causes: dict[Hashable, Finding] = {}
        for incident in (incident for group in groups.values() for incident in group):
            if isinstance(incident.evidence, Finding):
                causes.setdefault((incident.bug, incident.evidence.cause), incident.evidence)
        failures = [self._saved(group, varies) for group in groups.values()]
        return failures, [f for f in causes.values() if not any(f is each.finding for each in failures)]

    def _fails(self, run: Run) -> bool:
        return run.verdict.result in self._runner.settings.failing

    def _shows_variation(self, trials: list[TrialRuns]) -> bool:
        """Whether one trial's runs differ, or those of trials that lose every answer to one write."""
        results: defaultdict[str, set[bool]] = defaultdict(set)
        for trial in trials:
            planned = trial.planned
            lost = planned.plausible and planned.loses_every_answer
            results[planned.subject if lost else planned.id].update(map(self._fails, trial.runs))
        return any(len(seen) > 1 for seen in results.values())

    async def _put_a_sure_one_first(self, group: list[_Incident], scores: dict[TrialRuns, int]) -> bool:
        """Returns whether the worst was sure. If none is, the one that failed most often comes first."""
        worst = group[0].trial
        for trial, _ in group[:_MOST_CANDIDATES]:
            if trial not in scores:
                scores[trial] = await self._confirmations(trial)
            if scores[trial] == _CONFIRMATIONS:
                break
        best = max(group[:_MOST_CANDIDATES], key=lambda incident: scores.get(incident.trial, -1))
        group.insert(0, group.pop(group.index(best)))
        return scores[worst] == _CONFIRMATIONS

    async def _confirmations(self, trial: TrialRuns) -> int:
        """First with the model's answers from the trial itself, so that its reproduction needs no model."""
        if options := await asyncio.to_thread(self._with_own_answers, trial):
            runner = dataclasses.replace(self._runner, options=options)
            if await self._failures_among_repeats(trial, runner, "offline") == _CONFIRMATIONS:
                self._offline[trial] = options
                return _CONFIRMATIONS
        return await self._failures_among_repeats(trial, self._runner, "again")

    def _with_own_answers(self, trial: TrialRuns) -> Options | None:
        """A clean run's answers too, which a fixed agent will need."""
        options, runs = self._runner.options, {run.recording.path: run for run in (trial.worst, *self._clean)}
        if trial.worst.report.model_calls == ModelCalls():
            return None
        library = library_of([run.recording for run in runs.values()], options.config)
        return dataclasses.replace(options, model=library, model_miss="retry") if library.answers else None

    async def _failures_among_repeats(self, trial: TrialRuns, runner: TrialRunner, name: str) -> int:
        planned = trial.planned
        jobs = asyncio.Semaphore(self._runner.jobs(planned.scenario))

        async def fails_again(number: int) -> bool:
            try:
                async with jobs:
                    return self._fails(await runner.run(f"{planned.id}.{name}-{number}", planned.scenario))
            except Interrupted:
                return False

        return sum(await asyncio.gather(*map(fails_again, range(1, _CONFIRMATIONS + 1))))

    def _saved(self, group: list[_Incident], varies: bool) -> Failure:
        trial, evidence = group[0]
        planned, run = trial.planned, trial.worst
        cause = evidence.cause if isinstance(evidence, Finding) else evidence.title
        cause += f", but {run.stall}" if run.stall else ""
        scenario = replace(planned.scenario, description=f"{planned.fault} on {planned.subject}: {cause}.")
        if run.verdict.result == "gave-up":
            scenario.expect = replace(scenario.expect, may_give_up=False)
        if varies or group[0].by_luck:
            scenario = replace(scenario, runs=_RUNS_IF_IT_VARIES, stop_on_failure=True)
        path = str(save_scenario(self._runner.folder, planned.id, scenario, self._runner.options.config))
        options = self._offline.get(trial, self._runner.options)
        return Failure(
            cause=cause,
            plausible=planned.plausible,
            trials=list(dict.fromkeys(incident.trial.planned.id for incident in group)),
            scenario=path,
            cassette=run.recording.path,
            command=self._command_for(path, [*model_words(options), *state_words(run.recording, options)]),
            finding=evidence if isinstance(evidence, Finding) else None,
            check=evidence if isinstance(evidence, Check) else None,
        )


def _join_excesses(groups: dict[Hashable, list[_Incident]]) -> None:
    """Where one fault on a write makes a duplicate, another may show the same bug only as an excess."""
    duplicated = {
        incident.trial.planned.write: group
        for group in reversed(groups.values())
        for incident in group
        if isinstance(incident.evidence, Finding)
    }
    for bug, group in list(groups.items()):
        trial, evidence = group[0]
        is_excess = isinstance(evidence, Check) and evidence.code == "effects-extra"
        if is_excess and (home := duplicated.get(trial.planned.write)):
            home += groups.pop(bug)
            home.sort(key=lambda incident: incident.order)
