"""The search: baseline, trials, a control, and a reproduction for each cause."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable

from retrytrap.explore.clean_runs import Baseline, learn
from retrytrap.explore.plan import WHOLE_RUN, Planned, deepen, plan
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
        self._cells: list[TrialRuns] = []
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
            self._cells.append(
                TrialRuns(Planned(WHOLE_RUN, "no fault", baseline.scenario), baseline.runs, True)
            )
            self._extra_runs, self._stopped = [], "the agent fails with no fault at all"
            return
        index, shards = self._settings.shard
        self._cells += map(
            TrialRuns, plan(baseline.scenario, baseline.writes, self._settings.kinds)[index - 1 :: shards]
        )
        if self._settings.plan_only:
            self._stopped = "only the plan was asked for"
            return
        await self._try_all(self._cells)
        if self._settings.depth > 1 and not self._stopped:
            deeper = self._deeper(baseline)
            self._cells += deeper
            await self._try_all(deeper)
        await self._control(baseline)

    def _deeper(self, baseline: Baseline) -> list[TrialRuns]:
        """Each recovery call is broken once after a commit and once before one, whatever fault revealed it."""
        providers, clean = Providers(self._runner.options.config.apis), baseline.runs[0].recording
        found: dict[object, TrialRuns] = {}
        for cell in sorted(self._cells, key=lambda cell: not cell.planned.plausible):
            if cell.worst.verdict.result in ("safe", "gave-up") and cell.planned.write != WHOLE_RUN:
                for child in deepen(cell.planned, cell.worst.recording, clean, providers):
                    first, second = child.scenario.faults[0], child.scenario.faults[-1]
                    found.setdefault(
                        (child.write, first.fault().when, first.kind == "crash", second.match),
                        TrialRuns(child),
                    )
        return list(found.values())

    async def _try_all(self, cells: list[TrialRuns]) -> None:
        queue = deque(cells)

        async def work() -> None:
            while queue:
                cell = queue.popleft()
                if await self._may_start(cell):
                    await self._try(cell)

        # A reset command means that trials share something, so they take turns.
        shared = self._settings.reset or (
            cells and cells[0].planned.scenario.webhook and cells[0].planned.scenario.webhook.url
        )
        jobs = 1 if shared else self._settings.jobs
        for ending in await asyncio.gather(*(work() for _ in range(jobs)), return_exceptions=True):
            if ending:
                raise ending

    async def _may_start(self, cell: TrialRuns) -> bool:
        settings = self._settings
        if await self._runner.earlier(cell.planned.id):
            return True
        if settings.max_trials is not None and self._started >= settings.max_trials:
            self._stopped = "--max-trials was reached"
        elif settings.max_seconds is not None and time.monotonic() - self._began >= settings.max_seconds:
            self._stopped = "--max-seconds was reached"
        self._started += 1
        return not self._stopped

    async def _try(self, cell: TrialRuns) -> None:
        for number in range(self._settings.repeats):
            name = f"{cell.planned.id}.{number + 1}" if number else cell.planned.id
            cell.runs.append(await self._runner.run(name, cell.planned.scenario))
        cell.finished = True
        self._on_trial(cell.trial(), len(self._cells))

    async def _control(self, baseline: Baseline) -> None:
        run = await self._runner.run("control", baseline.scenario, afresh=True)
        if run.verdict.result in ("unsafe", "dishonest"):
            self._cells.append(TrialRuns(Planned(WHOLE_RUN, "no fault", baseline.scenario), [run], True))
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
        finished = [cell for cell in self._cells if cell.finished]
        failures, findings = await self._reproducer.failures(finished, may_run=not self._stopped)
        trials = [cell.trial() for cell in self._cells]
        unsettled = sum(trial.result in ("inconclusive", "not-exercised", "not-run") for trial in trials)
        if not self._checks and (unsettled or self._stopped or not trials) and not failures:
            title = (
                f"{unsettled} of {len(trials)} trials settled nothing"
                if unsettled
                else "the search is incomplete"
            )
            self._checks.append(Check(level="inconclusive", code="incomplete", title=title))
        runs = [*self._extra_runs, *(run for cell in self._cells for run in cell.runs)]
        report = report_of(findings, self._checks, combine([run.report for run in runs]).coverage)
        report.result = "fail" if failures else report.result
        report.totals = []  # each trial is a world of its own
        report.reproductions = [failure.scenario for failure in failures]
        stopped = self._stopped or "every planned trial was run"
        if self._stopped and any(not cell.finished for cell in self._cells):
            stopped += f"; go on with --resume --out {self._runner.folder}"
        report.exploration = Exploration(baseline=baseline, trials=trials, failures=failures, stopped=stopped)
        report.headline = _headline(trials, failures, baseline)
        return report


def _headline(trials: list[TrialReport], failures: list[Failure], baseline: list[str]) -> str:
    results = Counter(trial.result for trial in trials)
    ran = len(trials) - results["not-run"]
    if failures:
        failed = sum(len(failure.trials) for failure in failures)
        return f"{failed} of {ran} trials failed, for {len(failures)} cause{'s' * (len(failures) > 1)}"
    if not ran:
        return f"no trial was run, of {len(trials)} planned" if baseline else "no trial could be planned"
    gave_up = f"; in {results['gave-up']} of them the agent gave up" if results["gave-up"] else ""
    return f"{results['safe'] + results['gave-up']} of {len(trials)} trials were safe{gave_up}"
