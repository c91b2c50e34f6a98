"""`retrytrap replay`: runs an agent against a recording."""

from pathlib import Path
from typing import Any

import click

from retrytrap.cli import options as shared
from retrytrap.cli.command import AgentCommand
from retrytrap.cli.run import launch_and_report


@click.command(cls=AgentCommand)
@click.argument("source", metavar="CASSETTE", type=shared.FILE)
@shared.timed_option
@shared.salvage_option
@shared.connect_option
@shared.cassette_options
@shared.agent_options
@shared.service_options
@shared.report_options
def replay(source: Path, salvage: bool, command: list[str], cassette: Path | None, **given: Any) -> None:
    """Run an agent against a recording, with no network.

    \b
    Example:
      retrytrap replay session.cassette -- python agent.py
    """
    from retrytrap.cassette.names import new_cassette
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import make_options, with_replay
    from retrytrap.run.header import scenario_of

    reports = Reports(given, [source, cassette])
    options = with_replay(make_options(**given), source, salvage)
    assert options.replay
    launch_and_report(
        scenario_of(options.replay), options, command, cassette or new_cassette("replay"), reports
    )
