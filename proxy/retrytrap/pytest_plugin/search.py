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
from .link import Link, Told, hang_up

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
        self._link, self._is_for_all = Link(socket), bool(socket)
        self._wide: list[contextlib.ExitStack[Any]] = []
        self._calls: dict[str, pytest.CallInfo[None]] = {}
        if socket:
            self._link.divert_stripe()

    def pytest_unconfigure(self) -> None:
        self._link.close()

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
            self._link.announce("begin-wide")
            stack.callback(self._link.announce, "end-wide")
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
            self._link.announce("begin-test")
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
        learned, properties = Learned(), list(item.user_properties)
        reports: list[pytest.TestReport] = []  # of the latest trial

        def search() -> None:
            told = self._link.ask("ask", args=marker.args, kwargs=marker.kwargs, **_about(item))
            while told["do"] == "test":
                item._report_sections, item.user_properties = [], list(properties)
                told = self._link.ask("end-test", **self._run_trial(item, told, learned, reports))
            item.funcargs = item.funcargs or {}
            if told["result"] == "not-runnable":
                return
            reports.clear()
            if not item.config.getoption("--retrytrap-trial"):
                item._report_sections = [("call", "error of the job", learned.error)] * bool(learned.error)
            if told["result"] != "pass":
                pytest.fail(told["text"], pytrace=False)
            item.user_properties.append(("retrytrap search", told["text"]))

        def phase(work: Any, when: Any) -> pytest.TestReport:
            call = pytest.CallInfo.from_call(work, when, reraise=(pytest.exit.Exception, KeyboardInterrupt))
            return item.ihook.pytest_runtest_makereport(item=item, call=call)  # type: ignore[no-any-return]

        try:
            verdict = phase(search, "call")
        except BaseException:
            self._link.close()  # which ends the search
            raise
        teardown = phase(lambda: item.session._setupstate.teardown_exact(nextitem), "teardown")
        if reports:
            return [*reports[:-1], reports[-1] if reports[-1].failed else teardown]
        return [phase(lambda: None, "setup"), verdict, teardown]

    def _run_trial(
        self, item: Any, told: Told, learned: Learned, reports: list[pytest.TestReport]
    ) -> dict[str, Any]:
        trial = self.trial = JobTrial(self._link, learned, told["lockstep"])
        hang_up(told["stale"])
        try:
            with self._link.intercepting(told):
                # With its parent as the next item, only its function-scoped fixtures are torn down.
                reports[:] = runtestprotocol(item, log=False, nextitem=item.parent)
        finally:
            self.trial = None
            trial.end_test()
        calls, self._calls = self._calls, {}
        body = next((each for each in reports if each.when == "call"), None)
        if body and body.passed and not trial.has_ended:
            body.outcome, body.longrepr = "failed", _NO_CALL
        error = calls["call"].excinfo if body else None
        has_failed = (
            trial.has_finished and body and (body.failed or hasattr(body, "wasxfail")) and not body.passed
        )
        lines = [each.lineno + 1 for each in (error.traceback if error else ()) if each.path == item.path]
        return {
            "is_broken": not trial.has_ended or reports[-1].failed,
            "failure": (error.exconly() if error else str(body.longrepr))[:_LONGEST_MESSAGE]
            if body and has_failed
            else "",
            "line": f"{os.path.relpath(item.path)}:{lines[-1] if lines else item.location[1] + 1}",
            "mocks": learned.mocks or [],
            "why_no_copies": trial.why_no_copies(),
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
