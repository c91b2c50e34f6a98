"""scenarios, check-twin and doctor."""

import sys
from pathlib import Path
from typing import Any

import click

from retrytrap.cli import options as shared


@click.command()
@shared.scenario_argument
@click.option("--schema", is_flag=True, help="Print the JSON Schema of scenario files, for an editor.")
@shared.config_option
def scenarios(scenario: str | None, schema: bool, config: Path | None) -> None:
    """List the built-in scenarios, or check and print one.

    \b
    Examples:
      retrytrap scenarios
      retrytrap scenarios refund-retry > mine.yaml
    """
    import json

    from retrytrap.config.load import load_config
    from retrytrap.config.schema import Config
    from retrytrap.scenario.load import (
        builtin_folder,
        builtin_names,
        dump_scenario,
        json_schema,
        load_scenario,
    )

    if schema:
        click.echo(json.dumps(json_schema(), indent=2))
    elif scenario:
        click.echo(dump_scenario(load_scenario(scenario, load_config(config))), nl=False)
    else:
        for name in builtin_names():
            click.echo(
                f"{name:22}{load_scenario(str(builtin_folder() / f'{name}.yaml'), Config()).description}"
            )
        click.echo(f"\nExample agents: {builtin_folder() / 'agents'}")


@click.command("check-twin")
@click.argument("url")
@click.argument("paths", metavar="[RECORDING]...", nargs=-1, type=shared.FILE)
@shared.trust_options
@shared.report_options
def check_twin(url: str, paths: tuple[Path, ...], **given: Any) -> None:
    """Tell whether a stand-in for Stripe is fit to judge with.

    Probes the idempotency rules and the refund cap. Given recordings of real Stripe, it also sends them,
    and counts the calls that agree. URL may be `twin`, for our own. Live keys are refused.

    \b
    Examples:
      retrytrap check-twin http://127.0.0.1:8420
      retrytrap check-twin twin spec/fixtures/vcr/
    """
    import asyncio

    from retrytrap.api import open_all
    from retrytrap.cli.output import Reports
    from retrytrap.tools.check_twin import check_twin

    reports = Reports(given, paths)
    options = shared.make_options(**given, upstream=url)
    recordings, unread = open_all(paths, options.config) if paths else ([], [])
    reports.finish(asyncio.run(check_twin(options, recordings, unread)), options.config, sys.stdout)


@click.command()
def doctor() -> None:
    """Check that the runtimes installed here reach the proxy. Nothing leaves this machine.

    \b
    Example:
      retrytrap doctor
    """
    from retrytrap.tools.doctor import doctor

    diagnoses = doctor()
    for diagnosis in diagnoses:
        click.echo(diagnosis)
    sys.exit(2 if any(diagnosis.status == "failed" for diagnosis in diagnoses) else 0)
