"""An `explore` plan as test items, so that pytest-xdist can spread them."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from retrytrap.api import File
from retrytrap.config.load import load_config
from retrytrap.formats.files import scratch_folder
from retrytrap.llm.recorded import OnMiss
from retrytrap.model.errors import InputError, did_you_mean
from retrytrap.model.results import Report
from retrytrap.pytest_plugin.marker_arguments import scenario_near, with_model, with_services
from retrytrap.pytest_plugin.trap import explanation
from retrytrap.report.search import objection_report
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.options import Options
from retrytrap.run.workload import CommandWorkload
from retrytrap.scenario.schema import Scenario
from retrytrap.search.clean_runs import learn
from retrytrap.search.folder import save_scenario
from retrytrap.search.plan import control_trial, plan
from retrytrap.search.runner import TrialRunner
from retrytrap.search.settings import KINDS, Settings
from retrytrap.search.trials import PlannedTrial


@dataclass(frozen=True, repr=False)
class Trial:
    """One fault on one write."""

    _runner: TrialRunner
    _planned: PlannedTrial
    _objection: Report | None = None

    @property
    def id(self) -> str:
        return self._planned.id

    def run(self, folder: Path) -> Report:
        """Fails the test unless the agent was safe. The cassette and the scenario are left in the folder."""
        if self._objection:
            pytest.fail(explanation(self._objection), pytrace=False)
        runner, planned = replace(self._runner, folder=folder), self._planned
        judged = asyncio.run(runner.run(planned.id, planned.scenario))
        report = report_of_runs([judged.verdict])
        if report.result != "pass":
            saved = save_scenario(folder, planned.id, planned.scenario, runner.config)
            command = runner.workload.reproduction(saved, judged.run)
            pytest.fail(f"{explanation(report)}reproduce: {command}", pytrace=False)
        return report


def trials_for(
    folder: Path,
    command: Sequence[File] = (),
    scenario: File | None = None,
    *,
    skip: Collection[str] = (),
    only: Collection[str] = (),
    routes: Mapping[str, str] | None = None,
    model: File | None = None,
    model_miss: OnMiss = "retry",
    **services: Any,
) -> list[Trial]:
    """Makes the clean runs. Each worker makes its own, and comes to the same plan."""
    for kind in {*skip, *only} - {*KINDS}:
        raise InputError(f"retrytrap_explore: there is no kind {kind!r}. {did_you_mean(kind, KINDS)}")
    options = Options(config=load_config(None), routes=routes or {}, repeats=True, in_test=True)
    options = with_services(with_model(options, folder, model, model_miss), folder, **services)
    kinds = frozenset(only or Settings.kinds) - set(skip)
    settings = Settings(kinds=kinds, asked=frozenset(only), skipped=frozenset(skip))
    given = scenario_near(folder, scenario, options.config) or Scenario()
    with scratch_folder() as scratch:
        words = [f"--route={host}={url}" for host, url in options.routes.items()]
        workload = CommandWorkload([os.fspath(word) for word in command], options, words)
        runner = TrialRunner(workload, settings, scratch, options.config)
        baseline = asyncio.run(learn(runner, given))
    control = control_trial(baseline.scenario)
    if not baseline.writes:
        return [Trial(runner, control, objection_report(baseline))]
    planned = plan(baseline, settings, workload)
    return [Trial(runner, each) for each in (*planned, control)]
