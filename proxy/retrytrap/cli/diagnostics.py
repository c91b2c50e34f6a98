"""`retrytrap doctor` and `check-twin`: check the set-up, and not an agent."""

import sys
from pathlib import Path
from typing import Any

import click

from retrytrap.cli import options as shared


@click.command()
def doctor() -> None:
    """Check that the installed SDKs and runtimes reach the proxy.

    Each makes one test request. Nothing leaves this machine.

    \b
    Example:
      retrytrap doctor
    """
    from retrytrap.tools.doctor import doctor

    diagnoses = doctor()
    for diagnosis in diagnoses:
        click.echo(diagnosis)
    sys.exit(2 if any(diagnosis.status == "failed" for diagnosis in diagnoses) else 0)


@click.command("check-twin")
@click.argument("url")
@click.argument("paths", metavar="[RECORDING]...", nargs=-1, type=shared.FILE)
@shared.trust_options
@shared.report_options
def check_twin(url: str, paths: tuple[Path, ...], **given: Any) -> None:
    """Check that a stand-in for Stripe keeps Stripe's rules.

    Tests the server at URL for Stripe's idempotency rules, and that refunds cannot exceed their charge. Write
    `twin` as the URL to test the built-in twin. Live keys are refused.

    Given recordings of real Stripe, it also sends their requests, and counts the answers that agree with the
    recorded ones, and those that have every field that Stripe sent.

    \b
    Examples:
      retrytrap check-twin http://127.0.0.1:8420
      retrytrap check-twin twin spec/fixtures/vcr/
    """
    import asyncio

    from retrytrap.api import open_all
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import make_options
    from retrytrap.report.remarks import check_of
    from retrytrap.tools.check_twin import check_twin

    reports = Reports(given, paths)
    options = make_options(**given, upstream=url)
    recordings, unread = open_all(paths, options.config) if paths else ([], [])
    reports.finish(
        asyncio.run(check_twin(options, recordings, list(map(check_of, unread)))), options.config, sys.stdout
    )
