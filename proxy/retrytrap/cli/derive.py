"""`retrytrap derive`: writes the scenario that re-creates a recorded incident."""

from pathlib import Path

import click

from retrytrap.cli import options as shared


@click.command()
@click.argument("file", metavar="CASSETTE", type=shared.FILE)
@shared.output_options
def derive(file: Path, output: Path, force: bool, salvage: bool, config: Path | None) -> None:
    """Write a scenario that re-creates a recorded incident.

    \b
    Example:
      retrytrap derive incident.cassette -o incident.yaml
      retrytrap run incident.yaml -- python fixed_agent.py
    """
    from retrytrap.api import open_recording
    from retrytrap.cli.output import check_output, opened
    from retrytrap.config.load import load_config
    from retrytrap.scenario.load import dump_scenario
    from retrytrap.scenario.shareable import shareable
    from retrytrap.tools.derive import derive

    check_output(output, file, force)
    settings = load_config(config)
    scenario = derive(open_recording(file, settings, salvage=salvage), settings)
    text = dump_scenario(shareable(scenario, settings))
    with opened(output) as out:
        out.write(text)
