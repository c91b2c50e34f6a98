"""`retrytrap audit`: finds duplicates in recordings."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from retrytrap.cli import options as shared

if TYPE_CHECKING:
    from retrytrap.judge.verdict import Remark
    from retrytrap.model.recording import Recording
    from retrytrap.run.options import Options


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=shared.FILE)
@click.option(
    "--reconcile",
    is_flag=True,
    help="Ask Stripe whether writes of unknown outcome took effect. Only reads, with $STRIPE_API_KEY.",
)
@click.option(
    "--upstream",
    default="live",
    metavar="live|URL",
    help="Where --reconcile sends its reads. By default, live Stripe.",
)
@shared.trust_options
@shared.salvage_option
@shared.report_options
def audit(paths: tuple[Path, ...], reconcile: bool, salvage: bool, **given: Any) -> None:
    """Find duplicate side effects in recordings.

    Reads retrytrap's cassettes, HAR files, mitmproxy flows, and the cassettes of VCR and its ports.

    \b
    Examples:
      retrytrap audit cassettes/
      retrytrap audit session.har spec/fixtures/vcr/ --accept reviewed.txt --json -
    """
    from retrytrap.api import open_all
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import make_options
    from retrytrap.judge import judge_recordings
    from retrytrap.report.progress import progress
    from retrytrap.report.verdicts import report_of

    reports = Reports(given, paths)
    options = make_options(**given)
    with progress(sys.stderr, "reading files") as advance:
        recordings, remarks = open_all(paths, options.config, salvage=salvage, advance=advance)
    if reconcile:
        answers, failures = _reconcile(recordings, options)
        recordings, remarks = recordings + answers, remarks + failures
    with progress(
        sys.stderr, "auditing", sum(len(recording.exchanges) for recording in recordings)
    ) as advance:
        verdict = judge_recordings(recordings, options.config, options.accepted, advance).verdict
    verdict.remarks[:0] = remarks
    reports.finish(report_of(verdict), options.config, sys.stdout, recordings)


def _reconcile(recordings: "list[Recording]", options: "Options") -> "tuple[list[Recording], list[Remark]]":
    import asyncio

    from retrytrap.tools.reconcile import reconcile

    return asyncio.run(reconcile(recordings, options, os.environ))
