"""`retrytrap scenarios`: lists, checks and prints scenarios."""

from pathlib import Path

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
