"""Makes one test of a search: runs it once for each trial, unseen, and reports the verdict as its result."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from . import is_of_job
from .job import JobTrial, Learned, Trial
from .link import Told, hang_up, the_link

_LONGEST_MESSAGE = 2000
_NO_CALL = (
    "this test never calls its job. Write `trial.call(function, *args)`, with `await` in an async test."
)


class Searches:
    """A plugin, which is registered only if there may be a search."""

    def __init__(self, socket: str) -> None:
        """`socket` is that of `retrytrap pytest`, or "" for a plain pytest, whose other tests are left alone."""
        self.trial: Trial | None = None
        self.fixtures: set[str] = set()  # those that the selected searches use
        self._link, self._is_for_all = the_link(socket), bool(socket)
        self._wide: list[contextlib.ExitStack[Any]] = []
        self._calls: dict[str, pytest.CallInfo[None]] = {}
        if socket:
            self._link.divert_stripe()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        """Sets up and tears down a wider-scoped fixture on the twin that every trial begins with."""
        is_wanted = self._is_for_all or self.trial or fixturedef.argname in self.fixtures
        if not is_wanted or isinstance(request.node, pytest.Item):
            yield
            return
        # Finalizers run last first, so the fixture's own come between these two.
        fixturedef.addfinalizer(self._end_wide)
        self._begin_wide()
        yield
        self._end_wide()
        fixturedef.addfinalizer(self._begin_wide)

    def _begin_wide(self) -> None:
        stack: contextlib.ExitStack[Any] = contextlib.ExitStack()
        if not self._wide:
            self._link.ask("begin-wide")
            stack.callback(self._link.ask, "end-wide")
            stack.enter_context(self._link.intercepting(self._link.shared))
        self._wide.append(stack)

    def _end_wide(self) -> None:
        self._wide.pop().close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if self.trial:
            self._calls[call.when] = call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if self._is_for_all:
            self._link.divert_stripe()
            self._link.ask("begin-test")
        marker = item.get_closest_marker("retrytrap_explore")
        if not marker or not is_of_job(marker) or item.config.getoption("setuponly", False):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._search(item, marker, nextitem):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _search(
        self, item: Any, marker: pytest.Mark, nextitem: pytest.Item | None
    ) -> list[pytest.TestReport]:
        broken: list[pytest.TestReport] = []  # of a trial that failed, or was skipped, apart from its job

        def search() -> None:
            try:
                told = self._run_trials(item, marker, broken)
            except BaseException:
                self._link.stop_search()
                raise
            finally:
                item.funcargs = item.funcargs or {}
            if told["result"] == "not-runnable":
                for report in broken if told["text"] else ():
                    report.sections.append(("what retrytrap did not let through", told["text"]))
                return
            broken.clear()
            if told["result"] != "pass":
                pytest.fail(told["text"], pytrace=False)
            item.user_properties.append(("retrytrap search", told["text"]))

        def phase(work: Any, when: Any) -> pytest.TestReport:
            call = pytest.CallInfo.from_call(work, when, reraise=(pytest.exit.Exception, KeyboardInterrupt))
            return item.ihook.pytest_runtest_makereport(item=item, call=call)  # type: ignore[no-any-return]

        try:
            verdict = phase(search, "call")
        except KeyboardInterrupt:
            self._begin_wide()  # so that its fixtures are torn down on the twin too
            raise
        teardown = phase(lambda: item.session._setupstate.teardown_exact(nextitem), "teardown")
        if broken:
            return [*broken[:-1], broken[-1] if broken[-1].failed else teardown]
        return [phase(lambda: None, "setup"), verdict, teardown]

    def _run_trials(self, item: Any, marker: pytest.Mark, broken: list[pytest.TestReport]) -> Told:
        """Returns the report."""
        link, learned, properties = self._link, Learned(), list(item.user_properties)
        about = {
            "args": marker.args,
            "kwargs": marker.kwargs,
            "unguarded": link.submit_to_guard(),
            **_about(item),
        }
        told = link.ask("ask", **about)
        while told["do"] == "test":
            item._report_sections, item.user_properties = [], list(properties)
            trial = self.trial = JobTrial(link, learned, told["lockstep"])
            hang_up(told["stale"])
            try:
                with link.intercepting(told):
                    # With its parent as the next item, only its function-scoped fixtures are torn down.
                    reports = runtestprotocol(item, log=False, nextitem=item.parent)
            finally:
                self.trial = None
                trial.end_test()
            ending = _ending(item, trial, reports, self._calls.pop("call", None))
            broken[:] = reports if ending["is_broken"] else []
            if trial.is_mid_job:
                link.stop_search()
                return {"result": "not-runnable", "text": ""}
            told = link.ask(
                "end-test", **ending, mocks=learned.mocks or [], why_no_copies=trial.why_no_copies()
            )
        if not about["trial"]:
            item._report_sections = [("call", "error of the job", learned.error)] * bool(learned.error)
        return told


def _ending(
    item: Any, trial: JobTrial, reports: list[pytest.TestReport], call: pytest.CallInfo[None] | None
) -> Told:
    """How the test ended in one trial."""
    body = next((each for each in reports if each.when == "call"), None)
    if body and body.passed and not trial.has_ended:
        body.outcome, body.longrepr = "failed", _NO_CALL
    failure, lines = "", [item.location[1] + 1]
    # A test that is marked `xfail` is reported as skipped when it fails, and if it is strict, as failed when it passes.
    if trial.has_finished and body and call and call.excinfo and (body.failed or hasattr(body, "wasxfail")):
        failure = call.excinfo.exconly().partition("\n\n")[0].partition("\n  \n")[0]
        lines += [each.lineno + 1 for each in call.excinfo.traceback if each.path == item.path]
    elif trial.has_finished and body and body.failed and not item.get_closest_marker("xfail"):
        failure = body.longreprtext  # a plugin for soft assertions has failed it
    return {
        "is_broken": not trial.has_ended or reports[-1].failed,
        "failure": failure[:_LONGEST_MESSAGE],
        "line": f"{os.path.relpath(item.path)}:{lines[-1]}",
    }


def _about(item: Any) -> dict[str, Any]:
    """Where the test is, and the words by which a user would run it alone."""
    config = item.config
    words = getattr(config, "workerinput", {}).get("mainargv", ["", *config.invocation_params.args])[1:]
    path = os.path.relpath(item.path, config.invocation_params.dir)
    return {
        "folder": item.path.parent,
        "name": item.name,
        "test": f"{path}::{item.nodeid.partition('::')[2]}",
        "command": [sys.executable, "-m", "pytest", *map(str, words)],
        "selectors": config.args,
        "trial": config.getoption("--retrytrap-trial"),
    }
