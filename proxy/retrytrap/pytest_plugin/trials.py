"""An `explore` plan as test items, so that pytest-xdist can spread them."""

import asyncio
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from retrytrap.api import File
from retrytrap.config.load import load_config
from retrytrap.explore.clean_runs import learn
from retrytrap.explore.folder import save_scenario
from retrytrap.explore.plan import PlannedTrial, control_trial, plan
from retrytrap.explore.runner import TrialRunner
from retrytrap.explore.settings import KINDS, Settings
from retrytrap.formats.files import scratch_folder
from retrytrap.llm.recorded import OnMiss
from retrytrap.model.errors import InputError, did_you_mean
from retrytrap.model.results import Report
from retrytrap.pytest_plugin.marker_arguments import scenario_near, with_model, with_services
from retrytrap.pytest_plugin.trap import explanation
from retrytrap.run.guard import state_words
from retrytrap.run.launcher import Watcher
from retrytrap.run.model import model_words
from retrytrap.run.options import Options
from retrytrap.scenario.schema import Scenario
from retrytrap.verdict.judge import amended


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
        run = asyncio.run(runner.run(planned.id, planned.scenario))
        allowed = ("safe",) if planned.is_control else ("safe", "gave-up")
        if run.verdict.result not in allowed:
            routes = [f"--route={host}={url}" for host, url in runner.options.routes.items()]
            words = [
                "retrytrap",
                "run",
                str(save_scenario(folder, planned.id, planned.scenario, runner.options.config)),
                *routes,
                *model_words(runner.options),
                *state_words(run.recording, runner.options),
                *runner.options.services.words(),
            ]
            pytest.fail(
                f"{explanation(run.report)}reproduce: {shlex.join([*words, '--', *runner.command])}",
                pytrace=False,
            )
        return run.report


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
        runner = TrialRunner([os.fspath(word) for word in command], options, settings, scratch, Watcher())
        baseline = asyncio.run(learn(runner, given))
    control = control_trial(baseline.scenario)
    if not baseline.writes:
        report = baseline.runs[-1].report
        report.cassettes = []
        return [
            Trial(runner, control, amended(report, [baseline.objection]) if baseline.objection else report)
        ]
    planned = plan(baseline.scenario, baseline.writes, runner)
    return [Trial(runner, each) for each in (*planned, control)]
