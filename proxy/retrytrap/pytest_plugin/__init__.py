"""The pytest plugin. It imports nothing else of ours until a test needs it.

The search of a job runs in the app's own environment, where `retrytrap pytest` lends this package under another name.
So these files use only relative imports, the standard library of Python 3.9, and pytest 7:

    search.py      runs the test once for each trial. job.py calls the job within it
    link.py        the socket to retrytrap, and the shims. intercept.py sends requests to the proxy
    kill.py        a crash. databases.py, django_rows.py and memory.py lose what a crash would
    fresh.py       makes anew what a new process would
    mocks.py       finds what hides Stripe

fixture.py, trap.py and trials.py need retrytrap to be installed beside pytest.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from retrytrap.pytest_plugin.search import Searches
    from retrytrap.pytest_plugin.trap import Trap

_RECORD = "--retrytrap-record"
_PROPERTIES = ("retrytrap cassette", "retrytrap recorded")
_SERVICES = "services=None, procfile=None, free_ports=(), ready='', idle='', settle=None"
_TRAP = pytest.StashKey["Trap"]()
_SEARCHES = "retrytrap-searches"
# Only the copy that the command has lent may use its socket, and not one that a test's own pytest loads.
_SOCKET = os.environ.get("RETRYTRAP_PYTEST", "") * (__name__ == "retrytrap_pytest")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if _SOCKET:
        _searches(pluginmanager)  # before the app is imported
    parser.getgroup("retrytrap").addoption(
        "--retrytrap-trial", metavar="FILE", help="run only the trial that a search has saved in this file"
    )
    parser.getgroup("retrytrap").addoption(
        _RECORD,
        choices=("missing", "all"),
        help="record the cassettes that retrytrap markers name: only the missing ones, or all of them",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "retrytrap(scenario=None, *, cassette=None, upstream=None, routes=None, result='pass',"
        f" model=None, model_miss='retry', {_SERVICES}): configure the `trap` fixture",
    )
    config.addinivalue_line(
        "markers",
        "retrytrap_explore(command=None, scenario=None, *, skip=(), only=(), routes=None,"
        f" model=None, model_miss='retry', {_SERVICES}): search the job that the test gives to `trial.call`,"
        " or make a test of each `trial` of a command's search",
    )
    typed = any(str(word).startswith(_RECORD) for word in config.invocation_params.args)
    if (
        config.getoption(_RECORD)
        and os.environ.get("CI")
        and not typed
        and not hasattr(config, "workerinput")
    ):
        raise pytest.UsageError(f"in CI, {_RECORD} must be on the command line, where it can be seen")


def is_of_job(marker: pytest.Mark) -> bool:
    """A command is a list, and anything else in its place names the scenario."""
    return not isinstance(marker.args[0] if marker.args else marker.kwargs.get("command"), (list, tuple))


def _searches(plugins: pytest.PytestPluginManager) -> Searches:
    if not plugins.has_plugin(_SEARCHES):
        plugins.register(importlib.import_module(".search", __name__).Searches(_SOCKET), _SEARCHES)
    return plugins.get_plugin(_SEARCHES)  # type: ignore[return-value]


def _check_installed(what: str) -> None:
    if not importlib.util.find_spec("retrytrap"):
        pytest.fail(
            f"{what} needs retrytrap to be installed beside pytest. `trial.call` does not.", pytrace=False
        )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A process can have only one guard. So tests that start agents come before the first search of a job."""
    starts_agents = any(
        not _is_search(each) and {"trap", "trial"} & {*getattr(each, "fixturenames", ())} for each in items
    )
    if starts_agents:
        items.sort(key=_is_search)


def _is_search(item: pytest.Item) -> bool:
    marker = item.get_closest_marker("retrytrap_explore")
    return bool(marker and is_of_job(marker))


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in () if session.config.option.collectonly else session.items:
        if _is_search(item):
            _searches(session.config.pluginmanager).fixtures.update(getattr(item, "fixturenames", ()))


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Any:
    """One run of a test that has the marker `retrytrap_explore`. Give the job to its `call`."""
    searches: Any = request.config.pluginmanager.get_plugin(_SEARCHES)
    if not ((searches and searches.trial) or request.config.getoption("setuponly", False)):
        pytest.fail("the `trial` fixture needs the marker `@pytest.mark.retrytrap_explore`.", pytrace=False)
    return searches.trial


@pytest.fixture
def trap(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Trap]:
    """A Stripe twin or a cassette behind retrytrap. Its verdict is the test's."""
    _check_installed("the `trap` fixture")
    from retrytrap.pytest_plugin.fixture import trap_for

    with trap_for(
        request.node, tmp_path_factory.mktemp("retrytrap"), request.config.getoption(_RECORD)
    ) as opened:
        request.node.stash[_TRAP] = opened
        yield opened


@pytest.hookimpl(hookwrapper=True)  # the newer kind of wrapper needs pytest 8
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    opened = item.stash.get(_TRAP, None)
    try:
        if not opened and item.get_closest_marker("retrytrap"):
            pytest.fail(
                "this test has a retrytrap marker, but does not use the `trap` fixture", pytrace=False
            )
        if opened and not outcome.excinfo:
            opened._conclude()
        elif opened and isinstance(outcome.excinfo[1], Exception):
            item.add_report_section("call", "retrytrap", opened._explanation())
    except BaseException as error:
        outcome.force_exception(error)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (marker := metafunc.definition.get_closest_marker("retrytrap_explore")) and not is_of_job(marker):
        _check_installed("a marker that names a command")
        from retrytrap.pytest_plugin.trials import trials_for

        trials = trials_for(metafunc.definition.path.parent, *marker.args, **marker.kwargs)
        metafunc.parametrize("trial", trials, ids=[trial.id for trial in trials])


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Reads the tests' properties, since those also come back from pytest-xdist's workers."""
    reports = [report for group in terminalreporter.stats.values() for report in group]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    used, recorded = ({Path(path) for key, path in properties if key == name} for name in _PROPERTIES)
    lines = [f"recorded: {path}" for path in sorted(recorded)]
    if not (config.option.keyword or config.option.markexpr):
        beside = {other for path in used for other in path.parent.glob("*.cassette")}
        lines += [f"no test in this run used: {path}" for path in sorted(beside - used)]
    for report in (each for each in reports if getattr(each, "when", "") == "call"):
        for text in (text for key, text in report.user_properties if key == "retrytrap search"):
            lines += [report.nodeid, *(f"  {line}" for line in text.splitlines() if line), ""]
    if lines:
        terminalreporter.section("retrytrap")
        for line in lines:
            terminalreporter.line(line)
