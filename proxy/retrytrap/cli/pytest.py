"""`retrytrap pytest`: searches the jobs of an app's own tests."""

import sys
from typing import Any

import click

from retrytrap.cli import options as shared
from retrytrap.cli.explore import search_options, settings_of
from retrytrap.cli.options import AgentCommand


@click.command(cls=AgentCommand)
@search_options
@shared.network_options
@shared.verdict_options
def pytest(command: list[str], verbose: bool, **given: Any) -> None:
    """Run an app's own pytest, and search the jobs of its marked tests.

    COMMAND runs pytest in the app's environment, where nothing needs to be installed. The exit status is pytest's.
    A test names its job like this, and its fixtures run afresh for each trial:

    \b
      @pytest.mark.retrytrap_explore
      def test_refund_once(paid_order, trial):
          trial.call(refund_order, paid_order.id)

    \b
    Example:
      retrytrap pytest -- .venv/bin/pytest tests/test_refunds.py
    """
    import asyncio

    from retrytrap.cli.run_setup import make_options
    from retrytrap.pytest_server.command import run_pytest
    from retrytrap.pytest_server.searches import Defaults

    settings = settings_of(given)
    options = make_options(**given, repeats=True, in_test=True)
    sys.exit(
        asyncio.run(run_pytest(command, Defaults(options, settings, verbose, ["retrytrap", *sys.argv[1:]])))
    )
