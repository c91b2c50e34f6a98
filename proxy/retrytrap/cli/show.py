"""`retrytrap show`: prints a recording."""

import sys
from pathlib import Path
from typing import Any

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
