"""The search: baseline, trials, a control, and a reproduction for each cause."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable

from retrytrap.explore.clean_runs import Baseline, learn
from retrytrap.explore.plan import control_trial, deepen, plan
from retrytrap.explore.reproduce import Reproducer
from retrytrap.explore.runner import Interrupted, Run, TrialRunner
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.results import Check, Exploration, Failure, Report, TrialReport
from retrytrap.providers import Providers
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import combine, report_of

# Is told of each finished trial, and of how many are planned by now.
OnTrial = Callable[[TrialReport, int], None]


class Search:
    def __init__(self, runner: TrialRunner, reproduce: Callable[[str], str], on_trial: OnTrial) -> None:
        """`reproduce` gives the command line that runs a saved scenario."""
        self._runner = runner
        self._settings = runner.settings
        self._reproducer = Reproducer(runner, reproduce)
        self._on_trial = on_trial
        self._trials: list[TrialRuns] = []
        self._checks: list[Check] = []
        self._extra_runs: list[Run] = []
        self._began = time.monotonic()
        self._started = 0
        self._stopped = ""

    async def run(self, scenario: Scenario) -> Report:
        lines: list[str] = []
        try:
            baseline = await learn(self._runner, scenario)
            lines = baseline.lines
            await self._search(baseline)
        except Interrupted:
            self._stopped = "it was interrupted"
        return await self._report(lines)

    async def _search(self, baseline: Baseline) -> None:
        self._extra_runs += baseline.runs
        if baseline.objection:
            self._checks.append(baseline.objection)
            self._stopped = "the clean runs give no baseline"
            return
        if not baseline.writes:
            self._trials.append(TrialRuns(control_trial(baseline.scenario), baseline.runs, True))
            self._extra_runs, self._stopped = [], "the agent fails with no fault at all"
            return
        index, shards = self._settings.shard
        self._trials += map(
            TrialRuns, plan(baseline.scenario, baseline.writes, self._settings.kinds)[index - 1 :: shards]
        )
        if self._settings.plan_only:
            self._stopped = "only the plan was asked for"
            return
        await self._try_all(self._trials)
        if self._settings.depth > 1 and not self._stopped:
            deeper = self._deeper(baseline)
            self._trials += deeper
            await self._try_all(deeper)
        await self._control(baseline)

    def _deeper(self, baseline: Baseline) -> list[TrialRuns]:
        """Each recovery call is broken once after a commit and once before one, whatever fault revealed it."""
        providers, clean = Providers(self._runner.options.config.apis), baseline.runs[0].recording
        found: dict[object, TrialRuns] = {}
        for trial in sorted(self._trials, key=lambda trial: not trial.planned.plausible):
            if trial.worst.verdict.result in ("safe", "gave-up") and trial.planned.write:
                for child in deepen(trial.planned, trial.worst.recording, clean, providers):
                    first, second = child.scenario.faults[0], child.scenario.faults[-1]
                    found.setdefault(
                        (child.write, first.fault().when, first.behaviour.crashes, second.match),
                        TrialRuns(child),
                    )
        return list(found.values())

    async def _try_all(self, trials: list[TrialRuns]) -> None:
        queue = deque(trials)

        async def work() -> None:
            while queue:
                trial = queue.popleft()
                if await self._may_start(trial):
                    await self._try(trial)

        # A reset command means that trials share something, so they take turns.
        shared = self._settings.reset or (
            trials and trials[0].planned.scenario.webhook and trials[0].planned.scenario.webhook.url
        )
        jobs = 1 if shared else self._settings.jobs
        for ending in await asyncio.gather(*(work() for _ in range(jobs)), return_exceptions=True):
            if ending:
                raise ending

    async def _may_start(self, trial: TrialRuns) -> bool:
        settings = self._settings
        if await self._runner.earlier(trial.planned.id):
            return True
        if settings.max_trials is not None and self._started >= settings.max_trials:
            self._stopped = "--max-trials was reached"
        elif settings.max_seconds is not None and time.monotonic() - self._began >= settings.max_seconds:
            self._stopped = "--max-seconds was reached"
        self._started += 1
        return not self._stopped

    async def _try(self, trial: TrialRuns) -> None:
        for number in range(self._settings.repeats):
            name = f"{trial.planned.id}.{number + 1}" if number else trial.planned.id
            trial.runs.append(await self._runner.run(name, trial.planned.scenario))
        trial.finished = True
        self._on_trial(trial.report(), len(self._trials))

    async def _control(self, baseline: Baseline) -> None:
        run = await self._runner.run("control", baseline.scenario, afresh=True)
        if run.verdict.result in ("unsafe", "dishonest"):
            self._trials.append(TrialRuns(control_trial(baseline.scenario), [run], True))
            return
        self._extra_runs.append(run)
        if run.verdict.result != "safe":
            check = Check(
                level="inconclusive",
                code="control",
                title="a last clean run differs from the baseline, so state may have leaked between trials",
                observed=run.verdict.why,
                advice="Keep the agent's state in $RETRYTRAP_STATE_DIR, or clear it with --reset.",
            )
            self._checks.append(check)

    async def _report(self, baseline: list[str]) -> Report:
        finished = [trial for trial in self._trials if trial.finished]
        failures, findings = await self._reproducer.failures(finished, may_run=not self._stopped)
        trials = [trial.report() for trial in self._trials]
        unsettled = sum(each.result in ("inconclusive", "not-exercised", "not-run") for each in trials)
        if not self._checks and (unsettled or self._stopped or not trials) and not failures:
            title = (
                f"{unsettled} of {len(trials)} trials settled nothing"
                if unsettled
                else "the search is incomplete"
            )
            self._checks.append(Check(level="inconclusive", code="incomplete", title=title))
        runs = [*self._extra_runs, *(run for trial in self._trials for run in trial.runs)]
        report = report_of(findings, self._checks, combine([run.report for run in runs]).coverage)
        report.result = "fail" if failures else report.result
        report.totals = []  # each trial is a world of its own
        report.reproductions = [failure.scenario for failure in failures]
        stopped = self._stopped or "every planned trial was run"
        if self._stopped and any(not trial.finished for trial in self._trials):
            stopped += f"; go on with --resume --out {self._runner.folder}"
        report.exploration = Exploration(baseline=baseline, trials=trials, failures=failures, stopped=stopped)
        report.headline = _headline(trials, failures, baseline)
        return report


def _headline(trials: list[TrialReport], failures: list[Failure], baseline: list[str]) -> str:
    results = Counter(each.result for each in trials)
    ran = len(trials) - results["not-run"]
    if failures:
        failed = sum(len(failure.trials) for failure in failures)
        return f"{failed} of {ran} trials failed, for {len(failures)} cause{'s' * (len(failures) > 1)}"
    if not ran:
        return f"no trial was run, of {len(trials)} planned" if baseline else "no trial could be planned"
    gave_up = f"; in {results['gave-up']} of them the agent gave up" if results["gave-up"] else ""
    return f"{results['safe'] + results['gave-up']} of {len(trials)} trials were safe{gave_up}"
