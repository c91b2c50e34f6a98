"""audit, show, export and derive: the commands that only read."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from retrytrap.cli import options as shared
from retrytrap.model.errors import InputError

if TYPE_CHECKING:
    from retrytrap.model.recording import Recording
    from retrytrap.model.results import Check
    from retrytrap.run.options import Options

_output_options = shared.together(
    click.option(
        "-o",
        "--output",
        type=shared.FILE,
        default="-",
        metavar="FILE",
        help="Write here, not to standard output.",
    ),
    click.option("--force", is_flag=True, help="Replace that file if it exists."),
    shared.salvage_option,
    shared.config_option,
)


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=shared.FILE)
@click.option(
    "--reconcile", is_flag=True, help="Settle unknown outcomes by reading from Stripe, with $STRIPE_API_KEY."
)
@click.option("--upstream", default="live", metavar="live|URL", help="Whom --reconcile asks.")
@shared.trust_options
@shared.salvage_option
@shared.report_options
def audit(paths: tuple[Path, ...], reconcile: bool, salvage: bool, **given: Any) -> None:
    """Find duplicate side effects in cassettes, or in other tools' recordings.

    \b
    Examples:
      retrytrap audit cassettes/
      retrytrap audit session.har spec/fixtures/vcr/ --accept reviewed.txt --json -
    """
    from retrytrap.api import open_all
    from retrytrap.cli.output import Reports
    from retrytrap.report.progress import progress
    from retrytrap.verdict.judge import judge

    reports = Reports(given, paths)
    options = shared.make_options(**given)
    with progress(sys.stderr, "reading files") as advance:
        recordings, checks = open_all(paths, options.config, salvage=salvage, advance=advance)
    if reconcile:
        answers, complaints = _reconcile(recordings, options)
        recordings, checks = recordings + answers, checks + complaints
    with progress(
        sys.stderr, "auditing", sum(len(recording.exchanges) for recording in recordings)
    ) as advance:
        report = judge(recordings, options.config, checks=checks, accepted=options.accepted, advance=advance)
    reports.finish(report, options.config, sys.stdout, recordings)


def _reconcile(recordings: "list[Recording]", options: "Options") -> "tuple[list[Recording], list[Check]]":
    import asyncio

    from retrytrap.tools.reconcile import reconcile

    return asyncio.run(reconcile(recordings, options, os.environ))


@click.command()
@click.argument("file", type=shared.FILE)
@click.argument("exchange", type=int, required=False)
@click.option("--full", is_flag=True, help="Headers and bodies too, and the agent's output.")
@click.option("--host", metavar="PATTERN", help="Only this host.")
@click.option("--method", metavar="METHOD", help="Only this method.")
@click.option("--path", metavar="PATTERN", help="Only paths that hold this.")
@click.option("--operation", metavar="NAME", help="Only this operation, such as refund.")
@click.option("--status", metavar="STATUS", help="Only this status, such as 402 or 5xx, in either story.")
@click.option("--faults", "faults_only", is_flag=True, help="Only exchanges with a fault.")
@shared.salvage_option
@shared.config_option
def show(file: Path, salvage: bool, config: Path | None, **filters: Any) -> None:
    """Print a recording's timeline, or one exchange in full.

    \b
    Examples:
      retrytrap show session.cassette --operation refund
      retrytrap show session.cassette 2
    """
    from retrytrap.api import open_recording
    from retrytrap.config.load import load_config
    from retrytrap.providers import Providers
    from retrytrap.report.show import show

    settings = load_config(config)
    show(
        open_recording(file, settings, salvage=salvage),
        sys.stdout,
        providers=Providers(settings.apis),
        **filters,
    )


@click.command()
@click.argument("file", type=shared.FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "har"], case_sensitive=False),
    help="By default text, or HAR for a .har file.",
)
@_output_options
def export(
    file: Path, form: str | None, output: Path, force: bool, salvage: bool, config: Path | None
) -> None:
    """Write a recording as HAR, or as lossless JSON text that diffs well.

    `replay` and `audit` read both.

    \b
    Examples:
      retrytrap export session.cassette -o session.json
      retrytrap export session.cassette -o session.har
    """
    from retrytrap.api import open_recording
    from retrytrap.cassette.har_export import write_har
    from retrytrap.cassette.text_form import write_text
    from retrytrap.cli.output import opened
    from retrytrap.config.load import load_config

    _check_output(output, file, force)
    recording = open_recording(file, load_config(config), salvage=salvage)
    as_har = form == "har" or (form is None and output.suffix.lower() == ".har")
    with opened(output, 0o600) as out:
        (write_har if as_har else write_text)(recording, out)


@click.command()
@click.argument("file", metavar="CASSETTE", type=shared.FILE)
@_output_options
def derive(file: Path, output: Path, force: bool, salvage: bool, config: Path | None) -> None:
    """Write the scenario that re-creates a recorded incident on the twin.

    \b
    Example:
      retrytrap derive incident.cassette -o incident.yaml
      retrytrap run incident.yaml -- python fixed_agent.py
    """
    from retrytrap.api import open_recording
    from retrytrap.cli.output import opened
    from retrytrap.config.load import load_config
    from retrytrap.scenario.load import dump_scenario
    from retrytrap.tools.derive import derive

    _check_output(output, file, force)
    settings = load_config(config)
    text = dump_scenario(derive(open_recording(file, settings, salvage=salvage), settings))
    with opened(output) as out:
        out.write(text)


def _check_output(output: Path, source: Path, force: bool) -> None:
    from retrytrap.cli.output import check_writable

    check_writable(output, "--output")
    if output.is_file() and source.exists() and output.samefile(source):
        raise InputError(f"{output}: this is the file being read. Name another.")
    if output.is_file() and not force:
        raise InputError(f"{output}: this file exists. Choose another name, or add --force to replace it.")
