"""`retrytrap scenarios` and `apis`: list and print what is built in."""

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


@click.command()
@click.argument("name", required=False)
def apis(name: str | None) -> None:
    """List the built-in API descriptions, or print one.

    \b
    Examples:
      retrytrap apis
      retrytrap apis resend >> retrytrap.toml
    """
    from retrytrap.model.errors import InputError, did_you_mean
    from retrytrap.providers.described.built_in import hosts_of, operations_of, texts

    if name is None:
        for api in texts():
            click.echo(f"{api:11}{', '.join(operations_of(api))}\n{'':11}at {', '.join(hosts_of(api))}")
    elif name.lower() in texts():
        click.echo(texts()[name.lower()], nl=False)
    else:
        raise InputError(f"there is no built-in API {name[:80]!r}. {did_you_mean(name[:80], texts())}")
