"""`retrytrap audit`: finds duplicates in recordings, and in a Stripe account."""

import gc
import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from retrytrap.cli import options as shared

if TYPE_CHECKING:
    from retrytrap.judge.verdict import Remark
    from retrytrap.model.recording import Recording
    from retrytrap.run.options import Options


_SECONDS = {"h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600, "y": 366 * 24 * 3600}
_DEFAULT_AGE = "90d"


def _time_of(text: str) -> float:
    from retrytrap.formats.json import parse_date

    if age := re.fullmatch(r"(\d{1,6}) ?([hdwy])", text.strip().lower()):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    if (moment := parse_date(text.strip())) is None or moment > time.time():
        raise click.BadParameter(
            "Give a past date such as 2026-01-31, or an age such as 90d.", param_hint="--since"
        )
    return moment


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, type=shared.FILE)
@click.option(
    "--account", "asks", is_flag=True, help="Read the Stripe account of $STRIPE_API_KEY. Only reads."
)
@click.option(
    "--since",
    metavar="DATE_OR_AGE",
    help="Leave out an account's older findings: 2026-01-31, 36h, 90d, 2w or 1y."
    f" With --account, {_DEFAULT_AGE} by default.",
)
@click.option(
    "--reconcile",
    is_flag=True,
    help="Ask Stripe whether writes of unknown outcome took effect. Only reads, with $STRIPE_API_KEY.",
)
@click.option(
    "--upstream",
    default="live",
    metavar="live|URL",
    help="Where --account and --reconcile send their reads. By default, live Stripe.",
)
@shared.trust_options
@shared.salvage_option
@click.option("--csv", type=shared.FILE, metavar="FILE", help="Write the findings as CSV.")
@shared.report_options
def audit(
    paths: tuple[Path, ...], asks: bool, since: str | None, reconcile: bool, salvage: bool, **given: Any
) -> None:
    """Find duplicate side effects in recordings, or in a Stripe account.

    Reads retrytrap's cassettes, HAR files, mitmproxy flows, the cassettes of VCR and its ports, Stripe's objects as
    JSON, and its Dashboard's exports as CSV.

    \b
    Examples:
      retrytrap audit --account --since 90d
      retrytrap audit unified_payments.csv
      retrytrap audit cassettes/
      retrytrap audit session.har spec/fixtures/vcr/ --accept reviewed.txt --json -
    """
    from retrytrap.api import open_for_audit
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import make_options
    from retrytrap.judge import judge_account, judge_recordings
    from retrytrap.report.progress import progress
    from retrytrap.report.verdicts import report_of

    if not (paths or asks):
        raise click.UsageError("Name a file or a folder, or add --account.")
    start = _time_of(since or _DEFAULT_AGE) if since or asks else 0.0
    reports = Reports(given, paths)
    options = make_options(**given)
    with progress(sys.stderr, "reading files") as advance:
        recordings, remarks, account = open_for_audit(paths, options.config, salvage=salvage, advance=advance)
    if asks:
        from retrytrap.tools.list_account import list_account

        with progress(sys.stderr, "reading the account") as advance:
            list_account(account, start, options, os.environ, advance)
    gc.freeze()  # or each collection would walk through millions of objects
    if reconcile:
        answers, failures = _reconcile(recordings, options)
        recordings, remarks = recordings + answers, remarks + failures
    with progress(
        sys.stderr, "auditing", sum(len(recording.exchanges) for recording in recordings)
    ) as advance:
        verdict = judge_recordings(recordings, options.config, options.accepted, advance).verdict
        judge_account(account, options.config, verdict, options.accepted, start)
    verdict.remarks[:0] = remarks
    reports.finish(report_of(verdict), options.config, sys.stdout, recordings)


def _reconcile(recordings: "list[Recording]", options: "Options") -> "tuple[list[Recording], list[Remark]]":
    import asyncio

    from retrytrap.tools.reconcile import reconcile

    return asyncio.run(reconcile(recordings, options, os.environ))
