"""`retrytrap show`, `export` and `derive`: each turns one recording into something else."""

import sys
from pathlib import Path
from typing import Any, Literal

import click

from retrytrap.cli import options as shared


@click.command()
@click.argument("file", type=shared.FILE)
@click.argument("exchange", type=int, required=False)
@click.option("--full", is_flag=True, help="Also print headers, bodies and the agent's output.")
@click.option("--host", metavar="PATTERN", help="Only this host.")
@click.option("--method", metavar="METHOD", help="Only this method.")
@click.option(
    "--path", metavar="PATTERN", help="Only paths that contain this text, or match it if it has a *."
)
@click.option("--operation", metavar="NAME", help="Only this operation, such as refund.")
@click.option(
    "--status",
    metavar="STATUS",
    help="Only this status, such as 402 or 5xx, whether the upstream or a fault gave it.",
)
@click.option("--faults", "faults_only", is_flag=True, help="Only exchanges with a fault.")
@shared.salvage_option
@shared.config_option
def show(file: Path, salvage: bool, config: Path | None, **filters: Any) -> None:
    """Print a recording's timeline, or one exchange in full.

    EXCHANGE is an exchange's number, as the timeline and reports show it.

    \b
    Examples:
      retrytrap show session.cassette --operation refund
      retrytrap show session.cassette 2
    """
    from retrytrap.api import open_recording
    from retrytrap.config.load import load_config
    from retrytrap.report.show import show

    settings = load_config(config)
    show(
        open_recording(file, settings, salvage=salvage),
        sys.stdout,
        providers=settings.providers(),
        **filters,
    )


@click.command()
@click.argument("file", type=shared.FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "har"], case_sensitive=False),
    help="By default, HAR if the output file ends in .har, and otherwise text.",
)
@shared.output_options
def export(
    file: Path,
    form: Literal["text", "har"] | None,
    output: Path,
    force: bool,
    salvage: bool,
    config: Path | None,
) -> None:
    """Convert a recording to JSON text or HAR.

    The text form loses nothing, and diffs well. `replay` and `audit` read both forms.

    \b
    Examples:
      retrytrap export session.cassette -o session.json
      retrytrap export session.cassette -o session.har
    """
    from retrytrap.api import open_recording
    from retrytrap.cassette.har_export import write_har
    from retrytrap.cassette.text_form import write_text
    from retrytrap.cli.output import check_output, opened
    from retrytrap.config.load import load_config

    check_output(output, file, force)
    recording = open_recording(file, load_config(config), salvage=salvage)
    as_har = form == "har" or (form is None and output.suffix.lower() == ".har")
    with opened(output, 0o600) as out:
        (write_har if as_har else write_text)(recording, out)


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
