"""The pytest plugin. It imports nothing else of ours until a test asks for one of its fixtures."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from retrytrap.pytest_plugin.trap import Trap

_RECORD = "--retrytrap-record"
_PROPERTIES = ("retrytrap cassette", "retrytrap recorded")
_SERVICES = "services=None, procfile=None, free_ports=(), ready='', idle='', settle=None"
_TRAP = pytest.StashKey["Trap"]()


def pytest_addoption(parser: pytest.Parser) -> None:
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
        "retrytrap_explore(command, scenario=None, *, skip=(), only=(), routes=None,"
        f" model=None, model_miss='retry', {_SERVICES}): run the test once for each `trial` of an explore plan",
    )
    typed = any(str(word).startswith(_RECORD) for word in config.invocation_params.args)
    if (
        config.getoption(_RECORD)
        and os.environ.get("CI")
        and not typed
        and not hasattr(config, "workerinput")
    ):
        raise pytest.UsageError(f"in CI, {_RECORD} must be on the command line, where it can be seen")


@pytest.fixture
def trap(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Trap"]:
    """A Stripe twin or a cassette behind retrytrap. Its verdict is the test's."""
    from retrytrap.pytest_plugin.fixture import trap_for

    with trap_for(
        request.node, tmp_path_factory.mktemp("retrytrap"), request.config.getoption(_RECORD)
    ) as opened:
        request.node.stash[_TRAP] = opened
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    opened = item.stash.get(_TRAP, None)
    if not opened and item.get_closest_marker("retrytrap"):
        pytest.fail("this test has a retrytrap marker, but does not use the `trap` fixture", pytrace=False)
    try:
        yield
    except Exception:
        if opened:
            item.add_report_section("call", "retrytrap", opened._explanation())
        raise
    if opened:
        opened._conclude()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("retrytrap_explore"):
        from retrytrap.pytest_plugin.trials import trials_for

        trials = trials_for(metafunc.definition.path.parent, *marker.args, **marker.kwargs)
        metafunc.parametrize("trial", trials, ids=[trial.id for trial in trials])


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Reads the tests' properties, since those also come back from pytest-xdist's workers."""
    reports = (report for group in terminalreporter.stats.values() for report in group)
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    used, recorded = ({Path(path) for key, path in properties if key == name} for name in _PROPERTIES)
    lines = [f"recorded: {path}" for path in sorted(recorded)]
    if not (config.option.keyword or config.option.markexpr):
        beside = {other for path in used for other in path.parent.glob("*.cassette")}
        lines += [f"no test in this run used: {path}" for path in sorted(beside - used)]
    if lines:
        terminalreporter.section("retrytrap")
        for line in lines:
            terminalreporter.line(line)
