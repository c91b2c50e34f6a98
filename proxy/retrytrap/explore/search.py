"""The search: baseline, trials, a control, and a reproduction for each bug."""

import dataclasses
import time
from collections.abc import Callable

from msgspec.structs import astuple

from retrytrap.audit.auditor import totals
from retrytrap.explore import summary
from retrytrap.explore.baseline_checks import fixed_ports
from retrytrap.explore.clean_runs import Baseline, learn
from retrytrap.explore.deepen import deepen
from retrytrap.explore.gaps import not_tried
from retrytrap.explore.plan import control_trial, plan
from retrytrap.explore.reproduce import CommandFor, Reproducer
from retrytrap.explore.results import Run
from retrytrap.explore.runner import Interrupted, TrialRunner
from retrytrap.explore.scheduler import Scheduler
from retrytrap.explore.skips import is_repeatable
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.findings import ModelCalls
from retrytrap.model.results import CONVICTIONS, Check, Exploration, Report, TrialReport
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import combine, report_of
from retrytrap.verdict.services import USE_FREE_PORT

# Is told of each finished trial, and of how many are planned by now.
OnTrial = Callable[[TrialReport, int], None]


class Search:
    def __init__(self, runner: TrialRunner, reproduce: CommandFor, on_trial: OnTrial) -> None:
        self._runner = runner
        self._settings = runner.settings
        self._providers = runner.options.config.providers()
        self._reproducer = Reproducer(runner, reproduce)
        self._on_trial = on_trial
        self._port_warnings: list[Check] = []
        self._trials: list[TrialRuns] = []
        self._checks: list[Check] = []
        self._extra_runs: list[Run] = []
        self._stopped = ""
        self._failed_fast = False

    async def run(self, scenario: Scenario) -> Report:
        baseline = Baseline(Scenario(), [])
        try:
            baseline = await learn(self._runner, scenario)
            await self._search(baseline)
        except Interrupted:
            self._stopped = "it was interrupted"
        return await self._report(baseline)

    async def _search(self, baseline: Baseline) -> None:
        settings = self._settings
        self._extra_runs += baseline.runs
        if baseline.objection:
            self._checks.append(baseline.objection)
            self._stopped = "the clean runs give no baseline"
            return
        if not baseline.writes:
            self._trials.append(TrialRuns(control_trial(baseline.scenario), baseline.runs, True))
            self._extra_runs, self._stopped = [], "the agent fails with no fault at all"
            return
        index, shards = settings.shard
        planned = plan(baseline.scenario, baseline.writes, self._runner)
        self._trials += map(TrialRuns, planned[index - 1 :: shards])
        if settings.plan_only:
            self._stopped = "only the plan was asked for"
            return
        options = self._runner.options
        may_skip = settings.repeats == 1 and is_repeatable(
            [run.recording for run in baseline.runs],
            self._providers,
            model_varies=not options.model or options.model_miss == "live",
        )
        if fixed := fixed_ports([run.recording for run in baseline.runs]):
            self._take_turns(fixed)
        began = time.monotonic()
        scheduler = Scheduler(self._runner, self._on_finished, began)
        await scheduler.run(self._trials, may_skip=may_skip)
        if self._runner.clashes and self._runner.jobs(baseline.scenario) > 1:
            # One trial's requests may have gone to another's server, so none of them counts.
            self._take_turns(f"trials clashed on a fixed port ({self._runner.clashes[0]})")
            self._runner.settings = dataclasses.replace(self._runner.settings, resume=False)
            self._trials = [TrialRuns(trial.planned) for trial in self._trials]
            scheduler = Scheduler(self._runner, self._on_finished, began)
            await scheduler.run(self._trials, may_skip=may_skip)
        if settings.depth > 1 and not scheduler.stopped:
            deeper = self._deeper(baseline)
            self._trials += deeper
            await scheduler.run(deeper, may_skip=may_skip)
        self._stopped, self._failed_fast = scheduler.stopped, scheduler.failed_fast
        if not self._failed_fast:
            await self._control(baseline)

    def _on_finished(self, trial: TrialRuns) -> None:
        self._on_trial(trial.report(), len(self._trials))

    def _take_turns(self, why: str) -> None:
        if self._runner.jobs(Scenario()) > 1:
            self._runner.settings = dataclasses.replace(self._runner.settings, jobs=1)
            title = f"{why}, so they were run one at a time, as with --jobs 1"
            self._port_warnings.append(
                Check(level="warning", code="fixed-port", title=title, advice=USE_FREE_PORT)
            )

    def _deeper(self, baseline: Baseline) -> list[TrialRuns]:
        """Each recovery call is broken once after a commit and once before one, whatever fault revealed it."""
        providers, clean = self._providers, baseline.runs[0].recording
        found: dict[object, TrialRuns] = {}
        for trial in sorted(self._trials, key=lambda trial: not trial.planned.plausible):
            is_simple = len(trial.planned.scenario.faults) == trial.planned.scenario.copies == 1
            if is_simple and trial.worst.verdict.result in ("safe", "gave-up"):
                for child in deepen(trial.planned, trial.worst.recording, clean, providers):
                    first, second = child.scenario.faults[0], child.scenario.faults[-1]
                    found.setdefault(
                        (child.write, first.fault().when, first.behaviour.crashes, second.match),
                        TrialRuns(child),
                    )
        return list(found.values())

    async def _control(self, baseline: Baseline) -> None:
        run = await self._runner.run("control", baseline.scenario, afresh=True)
        if run.verdict.result in CONVICTIONS:
            self._trials.append(TrialRuns(control_trial(baseline.scenario), [run], True))
            return
        self._extra_runs.append(run)
        if run.verdict.result != "safe":
            check = Check(
                level="inconclusive",
                code="control",
                title="the final clean run differs from the baseline, so state may have leaked between trials",
                observed=run.verdict.why,
                advice="Keep the agent's state in $RETRYTRAP_STATE_DIR, or clear it with --reset.",
            )
            self._checks.append(check)

    async def _report(self, baseline: Baseline) -> Report:
        finished = [trial for trial in self._trials if trial.finished]
        failures, others = await self._reproducer.failures(
            finished, baseline.runs, may_run=self._failed_fast or not self._stopped
        )
        trials = [trial.report() for trial in self._trials]
        unsettled = sum(each.result in ("inconclusive", "not-exercised", "not-run") for each in trials)
        if not self._checks and (unsettled or self._stopped or not trials) and not failures:
            self._checks.append(summary.incomplete(trials, unsettled, finished))
        runs = [
            *self._extra_runs,
            *(run for each in self._trials if not each.follows_from for run in each.runs),
        ]
        combined = combine([run.report for run in runs])
        findings = [failure.finding for failure in failures if failure.finding]
        checks = [*self._checks, *summary.unfinished(finished, failed=bool(failures)), *self._port_warnings]
        checks += [
            *baseline.warnings,
            *summary.warnings_of(finished, self._settings.failing),
            *summary.model_notes(runs),
            *(check for check in combined.checks if check.code == "unrecorded"),
        ]
        report = report_of([*findings, *baseline.findings], checks, combined.coverage)
        report.model_calls = sum(self._runner.model_calls, ModelCalls())
        report.result = "fail" if failures else report.result
        report.totals = totals(findings[:1])  # each trial is a world of its own, so they do not add up
        report.reproductions = list(dict.fromkeys(failure.scenario for failure in failures))
        stopped = self._stopped or "every planned trial was run"
        if self._stopped and len(finished) < len(trials):
            stopped += f"; to continue, add --resume --out {self._runner.folder}"
        report.exploration = Exploration(
            baseline=baseline.lines,
            trials=trials,
            failures=failures,
            stopped=stopped,
            not_tried=list(not_tried(baseline, finished, self._runner)) if baseline.writes else [],
            other_findings=others,
            model_calls_per_run=max(
                (sum(astuple(run.report.model_calls)) for run in baseline.runs), default=0
            ),
        )
        report.headline = summary.headline(trials, failures, baseline.lines)
        return report
