"""The search of a command, with each trial as a test item, so that pytest-xdist can spread them."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from retrytrap.api import File
from retrytrap.config.load import load_config
from retrytrap.formats.files import scratch_folder
from retrytrap.model.results import Report
from retrytrap.pytest_plugin.job import Trial
from retrytrap.pytest_server.markers import search_of
from retrytrap.report.search import objection_report
from retrytrap.report.terminal import as_text
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.options import Options
from retrytrap.run.workload import CommandWorkload
from retrytrap.search.clean_runs import learn
from retrytrap.search.folder import save_scenario
from retrytrap.search.plan import control_trial, plan
from retrytrap.search.runner import TrialRunner
from retrytrap.search.settings import Settings
from retrytrap.search.trials import PlannedTrial


@dataclass(frozen=True, repr=False)
class CommandTrial(Trial):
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
            pytest.fail(as_text(self._objection), pytrace=False)
        runner, planned = replace(self._runner, folder=folder), self._planned
        judged = asyncio.run(runner.run(planned.id, planned.scenario))
        report = report_of_runs([judged.verdict])
        if report.result != "pass":
            saved = save_scenario(folder, planned.id, planned.scenario, runner.config)
            command = runner.workload.reproduction(saved, judged.run)
            pytest.fail(f"{as_text(report)}reproduce: {command}", pytrace=False)
        return report


def trials_for(folder: Path, command: Sequence[File], *args: Any, **kwargs: Any) -> list[CommandTrial]:
    """Makes the clean runs. Each worker makes its own, and comes to the same plan."""
    options = Options(config=load_config(None), repeats=True, in_test=True)
    given, options, settings = search_of(folder, options, Settings(), *args, **kwargs)
    with scratch_folder() as scratch:
        words = [f"--route={host}={url}" for host, url in options.routes.items()]
        workload = CommandWorkload([os.fspath(word) for word in command], options, words)
        runner = TrialRunner(workload, settings, scratch, options.config)
        baseline = asyncio.run(learn(runner, given))
    control = control_trial(baseline.scenario)
    if not baseline.writes:
        return [CommandTrial(runner, control, objection_report(baseline))]
    planned = plan(baseline, settings, workload)
    return [CommandTrial(runner, each) for each in (*planned, control)]
