"""The search: baseline, trials, a control, and a reproduction for each cause."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from retrytrap.explore.bench import Bench, Interrupted, Run
from retrytrap.explore.folder import save_scenario
from retrytrap.explore.learn import Baseline, learn
from retrytrap.explore.plan import WHOLE_RUN, Planned, deepen, plan
from retrytrap.findings import Finding
from retrytrap.profiles import Profiles
from retrytrap.results import Check, Exploration, Failure, Report, Trial, TrialResult
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import combine, report_of

_WORST_FIRST: tuple[TrialResult, ...] = (
    "unsafe",
    "dishonest",
    "inconclusive",
    "not-exercised",
    "gave-up",
    "safe",
)
_CONFIRMATIONS = 2
# An agent that is wrong one time in three gets through this many runs once in 25,000.
_RUNS_IF_IT_VARIES = 25

# Is told of each finished trial, and of how many are planned by now.
OnTrial = Callable[[Trial, int], None]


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


class Search:
    def __init__(self, bench: Bench, reproduce: Callable[[str], str], on_trial: OnTrial) -> None:
        """`reproduce` gives the command line that runs a saved scenario."""
        self._bench = bench
        self._settings = bench.settings
        self._reproduce = reproduce
        self._on_trial = on_trial
        self._failing = ("unsafe", "dishonest", *["gave-up"] * bench.settings.require_progress)
        self._cells: list[Cell] = []
        self._checks: list[Check] = []
        self._extra_runs: list[Run] = []
        self._began = time.monotonic()
        self._started = 0
        self._stopped = ""

    async def run(self, scenario: Scenario) -> Report:
        lines: list[str] = []
        try:
            baseline = await learn(self._bench, scenario)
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
            self._cells.append(Cell(Planned(WHOLE_RUN, "no fault", baseline.scenario), baseline.runs, True))
            self._extra_runs, self._stopped = [], "the agent fails with no fault at all"
            return
        index, shards = self._settings.shard
        self._cells += map(
            Cell, plan(baseline.scenario, baseline.writes, self._settings.kinds)[index - 1 :: shards]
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

    def _deeper(self, baseline: Baseline) -> list[Cell]:
        """Each recovery call is broken once after a commit and once before one, whatever fault revealed it."""
        profiles, clean = Profiles(self._bench.options.config.apis), baseline.runs[0].recording
        found: dict[object, Cell] = {}
        for cell in sorted(self._cells, key=lambda cell: not cell.planned.plausible):
            if cell.worst.verdict.result in ("safe", "gave-up") and cell.planned.write != WHOLE_RUN:
                for child in deepen(cell.planned, cell.worst.recording, clean, profiles):
                    first, second = child.scenario.faults[0], child.scenario.faults[-1]
                    found.setdefault(
                        (child.write, first.fault().when, first.kind == "crash", second.match), Cell(child)
                    )
        return list(found.values())

    async def _try_all(self, cells: list[Cell]) -> None:
        queue = deque(cells)

        async def work() -> None:
            while queue:
                cell = queue.popleft()
                if self._may_start(cell):
                    await self._try(cell)

        # A reset command means that trials share something, so they take turns.
        shared = self._settings.reset or (
            cells and cells[0].planned.scenario.webhook and cells[0].planned.scenario.webhook.url
        )
        jobs = 1 if shared else self._settings.jobs
        for ending in await asyncio.gather(*(work() for _ in range(jobs)), return_exceptions=True):
            if ending:
                raise ending

    def _may_start(self, cell: Cell) -> bool:
        settings = self._settings
        if self._bench.earlier(cell.planned.id):
            return True
        if settings.max_trials is not None and self._started >= settings.max_trials:
            self._stopped = "--max-trials was reached"
        elif settings.max_seconds is not None and time.monotonic() - self._began >= settings.max_seconds:
            self._stopped = "--max-seconds was reached"
        self._started += 1
        return not self._stopped

    async def _try(self, cell: Cell) -> None:
        for number in range(self._settings.repeats):
            name = f"{cell.planned.id}.{number + 1}" if number else cell.planned.id
            cell.runs.append(await self._bench.run(name, cell.planned.scenario))
        cell.finished = True
        self._on_trial(cell.trial(), len(self._cells))

    async def _control(self, baseline: Baseline) -> None:
        run = await self._bench.run("control", baseline.scenario, afresh=True)
        if run.verdict.result in ("unsafe", "dishonest"):
            self._cells.append(Cell(Planned(WHOLE_RUN, "no fault", baseline.scenario), [run], True))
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
        groups: defaultdict[tuple[str, bool], list[Cell]] = defaultdict(list)
        for cell in self._cells:
            if cell.finished and cell.worst.verdict.result in self._failing:
                groups[cell.worst.verdict.cause, cell.planned.plausible].append(cell)
        failures, findings = [], list[Finding]()
        for (cause, _), cells in groups.items():
            cells.sort(key=_size)
            failures.append(await self._failure(cause, cells))
            findings += [f for f in cells[0].worst.report.findings if f.kind in ("duplicate", "risk")]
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
            stopped += f"; go on with --resume --out {self._bench.folder}"
        report.exploration = Exploration(baseline=baseline, trials=trials, failures=failures, stopped=stopped)
        report.headline = _headline(trials, failures, baseline)
        return report

    async def _failure(self, cause: str, cells: list[Cell]) -> Failure:
        planned, run = cells[0].planned, cells[0].worst
        scenario = replace(planned.scenario, description=f"{planned.fault} on {planned.write}: {cause}.")
        if run.verdict.result == "gave-up":
            scenario.expect = replace(scenario.expect, may_give_up=False)
        if await self._varies(cells[0]):
            scenario = replace(scenario, runs=_RUNS_IF_IT_VARIES, stop_on_failure=True)
        path = str(save_scenario(self._bench.folder, planned.id, scenario))
        return Failure(
            cause=cause,
            plausible=planned.plausible,
            trials=[cell.planned.id for cell in cells],
            scenario=path,
            cassette=run.recording.path,
            command=self._reproduce(path),
        )

    async def _varies(self, cell: Cell) -> bool:
        """Whether one run of the trial might pass. If we cannot find out, it might."""
        lost = [
            other for other in self._cells if other.finished and other.planned.write == cell.planned.write
        ]
        alike = [other for other in lost if "after commit, every attempt" in other.planned.fault]
        results = {run.verdict.result in self._failing for other in alike for run in other.runs}
        if (
            self._stopped
            or len(results) > 1
            or any(run.verdict.result not in self._failing for run in cell.runs)
        ):
            return True
        try:
            for number in range(_CONFIRMATIONS):
                again = await self._bench.run(f"{cell.planned.id}.again-{number + 1}", cell.planned.scenario)
                if again.verdict.result not in self._failing:
                    return True
        except Interrupted:
            return True
        return False


def _headline(trials: list[Trial], failures: list[Failure], baseline: list[str]) -> str:
    results = Counter(trial.result for trial in trials)
    ran = len(trials) - results["not-run"]
    if failures:
        failed = sum(len(failure.trials) for failure in failures)
        return f"{failed} of {ran} trials failed, for {len(failures)} cause{'s' * (len(failures) > 1)}"
    if not ran:
        return f"no trial was run, of {len(trials)} planned" if baseline else "no trial could be planned"
    gave_up = f"; in {results['gave-up']} of them the agent gave up" if results["gave-up"] else ""
    return f"{results['safe'] + results['gave-up']} of {len(trials)} trials were safe{gave_up}"


def _size(cell: Cell) -> tuple[bool, int, int]:
    """Money that moved makes a better case than a risk. Then the fewest faults, and the fewest exchanges."""
    report = cell.worst.report
    moved = any(finding.kind == "duplicate" for finding in report.findings)
    return not moved, len(cell.planned.scenario.faults), report.exchanges
