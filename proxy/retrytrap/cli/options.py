"""Arguments and options that several commands share, and the values that they are turned into."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from retrytrap.model.errors import InputError

if TYPE_CHECKING:
    from retrytrap.run.options import Options
    from retrytrap.scenario.schema import Scenario

Decorator = Callable[[Any], Any]

FILE = click.Path(path_type=Path)
SECONDS = click.FloatRange(0, 10**7, min_open=True)


class AgentCommand(click.Command):
    """Takes everything after `--` as the agent's command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With these, a webhook can be the trigger.
        excuses = {"--", "-h", "--help", "--service", "--procfile", "--attach", "--webhook"}
        if not ctx.resilient_parsing and excuses.isdisjoint(word.partition("=")[0] for word in args):
            raise InputError(
                f"no command to run. Put it after two hyphens: {ctx.command_path} ... -- python agent.py"
            )
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        options, *arguments = super().collect_usage_pieces(ctx)
        return [*arguments, options, "-- COMMAND..."]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _complete_scenario(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    import glob

    from retrytrap.scenario.load import builtin_names

    return [name for name in builtin_names() if name.startswith(typed)] + glob.glob(f"{glob.escape(typed)}*")


def _hosts(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        if not value or "/" in value:
            raise InputError(f"{param.opts[0]}: write a host's name alone, such as api.example.com.")
    return tuple(value.lower().rstrip(".") for value in values)


def _routes(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise InputError("--route: write HOST=URL, such as api.openai.com=http://127.0.0.1:8000.")
    hosts, urls = (tuple(value.split("=", 1)[side] for value in values) for side in (0, 1))
    return dict(zip(_hosts(ctx, param, hosts), urls, strict=True))


scenario_argument = click.argument("scenario", required=False, shell_complete=_complete_scenario)
config_option = click.option(
    "--config",
    type=FILE,
    metavar="FILE",
    help="The settings file. By default, the nearest retrytrap.toml or pyproject.toml.",
)
salvage_option = click.option(
    "--salvage", is_flag=True, help="Read the undamaged part of a damaged cassette."
)
timed_option = click.option(
    "--timed", is_flag=True, help="Delay each replayed answer as long as it took when recorded."
)
report_options = together(
    click.option(
        "--json", type=FILE, metavar="FILE", help="Write the report as JSON. Use - for standard output."
    ),
    click.option("--junit", type=FILE, metavar="FILE", help="Write the report as JUnit XML."),
    click.option("--html", type=FILE, metavar="FILE", help="Write the report as one HTML page."),
    click.option(
        "--accept",
        type=FILE,
        metavar="FILE",
        help="Do not fail on the findings whose ids this file lists, one to a line.",
    ),
    click.option(
        "--ignore",
        multiple=True,
        callback=_hosts,
        metavar="HOST",
        help="Treat this host's traffic as telemetry, which is never judged. Repeatable.",
    ),
    config_option,
)
cassette_options = together(
    click.option(
        "--cassette",
        type=FILE,
        metavar="FILE",
        help="Save the recording in this file. By default, under cassettes/runs/.",
    ),
    click.option("--force", is_flag=True, help="Replace the cassette if it exists."),
)
trust_options = together(
    click.option(
        "--upstream-ca",
        type=FILE,
        metavar="FILE",
        help="Also trust this certificate authority when connecting to an upstream.",
    ),
    click.option(
        "--upstream-proxy",
        default="",
        metavar="URL",
        help="Reach upstreams through this proxy. By default, $HTTPS_PROXY.",
    ),
)
network_options = together(
    click.option(
        "--route",
        "routes",
        multiple=True,
        callback=_routes,
        metavar="HOST=URL",
        help="Send the requests for HOST to URL instead. Repeatable.",
    ),
    click.option(
        "--tunnel",
        "tunnels",
        multiple=True,
        callback=_hosts,
        metavar="HOST",
        help="Pass this host's traffic through without decrypting or recording it. Repeatable.",
    ),
    click.option(
        "--allow-writes",
        multiple=True,
        callback=_hosts,
        metavar="HOST",
        help="Forward writes to this real host even in a run that may repeat them. Repeatable.",
    ),
    trust_options,
)
model_options = together(
    click.option(
        "--model",
        type=FILE,
        multiple=True,
        metavar="CASSETTE_OR_FOLDER",
        help="Answer calls to a language model from these recordings. Repeatable.",
    ),
    click.option(
        "--model-miss",
        type=click.Choice(["retry", "live", "stop"], case_sensitive=False),
        help="What to do when a conversation leaves the recording. retry (the default): a scripted model repeats the"
        " failed tool call. live: ask the real model. stop: the run is inconclusive.",
    ),
)
output_options = together(
    click.option(
        "-o",
        "--output",
        type=FILE,
        default="-",
        metavar="FILE",
        help="Write to this file. By default, to standard output.",
    ),
    click.option("--force", is_flag=True, help="Replace the output file if it exists."),
    salvage_option,
    config_option,
)
agent_options = together(
    click.option(
        "--timeout", type=SECONDS, metavar="SECONDS", help="Stop the agent if it runs for longer than this."
    ),
    click.option(
        "--isolate", is_flag=True, help="Cut the agent off from any network but the proxy (Linux only)."
    ),
)
service_options = together(
    click.option(
        "--service",
        multiple=True,
        metavar="NAME=COMMAND",
        help="Start this long-running process first. The command after -- then triggers its work. Repeatable.",
    ),
    click.option(
        "--procfile", type=FILE, metavar="FILE", help="Start each process in this Procfile as a service."
    ),
    click.option(
        "--free-port",
        multiple=True,
        metavar="VARIABLE",
        help="Set this environment variable to a free port in each run. Repeatable.",
    ),
    click.option(
        "--ready",
        default="",
        metavar="COMMAND",
        help="A shell command that exits 0 once the services are up.",
    ),
    click.option(
        "--idle", default="", metavar="COMMAND", help="A shell command that exits 0 once no work is pending."
    ),
    click.option(
        "--settle",
        type=SECONDS,
        metavar="SECONDS",
        help="With no --idle, the work is done after this long without a request. By default, 10 while a request is"
        " still expected.",
    ),
)
webhook_option = click.option(
    "--webhook", metavar="URL", help="Deliver the twin's events to this URL, as signed webhooks."
)
attach_option = click.option(
    "--attach",
    type=FILE,
    metavar="READY_FILE",
    help="Use the running `retrytrap serve` that wrote this file, for services that you start yourself.",
)
# With --attach, these are for `serve` to take, or for whoever starts the stack.
_NOT_WITH_ATTACH = {
    "routes": "--route",
    "tunnels": "--tunnel",
    "allow_writes": "--allow-writes",
    "upstream_ca": "--upstream-ca",
    "upstream_proxy": "--upstream-proxy",
    "model": "--model",
    "isolate": "--isolate",
    "service": "--service",
    "procfile": "--procfile",
    "free_port": "--free-port",
}


def upstream_option(default: str) -> Decorator:
    return click.option(
        "--upstream",
        default=default,
        show_default=True,
        metavar="twin|live|URL",
        help="What answers requests to Stripe: the built-in twin, Stripe itself, or the server at URL.",
    )


def make_options(
    config: Path | None, accept: Path | None = None, ignore: tuple[str, ...] = (), **fields: Any
) -> "Options":
    from retrytrap.agent.services import services_from
    from retrytrap.audit.accept import read_accepted
    from retrytrap.config.load import load_config
    from retrytrap.config.schema import hosts_to_ignore
    from retrytrap.run.options import Options

    if (upstream := fields.get("upstream", "")).lower() in ("twin", "live"):
        fields["upstream"] = upstream.lower()
    for name, option in _NOT_WITH_ATTACH.items() if fields.get("attach") else ():
        if fields.get(name):
            raise InputError(
                f"--attach uses `serve` and your stack as they were started. Leave out {option}."
            )
    if fields.get("attach") and fields.get("upstream", "twin") != "twin":
        raise InputError("--attach uses the twin of `serve`. Leave out --upstream.")
    of_services = ("service", "procfile", "free_port", "ready", "idle", "settle")
    fields["services"] = services_from(**{name: fields.pop(name) for name in of_services if name in fields})
    settings = load_config(config)
    try:
        settings.ignore_hosts = [*settings.ignore_hosts, *hosts_to_ignore("--ignore", ignore)]
    except ValueError as error:
        raise InputError(f"{error}.") from None
    paths, on_miss = fields.pop("model", ()), fields.pop("model_miss", None)
    if paths:
        from retrytrap.api import open_model

        fields |= {"model": open_model(paths, settings), "model_miss": on_miss or "retry"}
    elif on_miss:
        raise InputError("--model-miss applies only to a recorded model. Add --model CASSETTE.")
    return Options(config=settings, accepted=read_accepted(accept) if accept else (), **fields)


def with_replay(options: "Options", source: Path, salvage: bool) -> "Options":
    from dataclasses import replace

    from retrytrap.api import open_recording
    from retrytrap.cassette.load import check_replayable

    recording = open_recording(source, options.config, salvage=salvage)
    check_replayable(recording)
    return replace(options, replay=recording)


def chosen_scenario(
    name: str | None, options: "Options", webhook: str | None = None, *, has_command: bool = True
) -> "Scenario | None":
    import asyncio

    from msgspec.structs import replace

    from retrytrap.net.routes import check_url
    from retrytrap.scenario.load import load_scenario
    from retrytrap.scenario.schema import Scenario, Webhook
    from retrytrap.scenario.validate import with_any_port

    scenario = None if name is None else load_scenario(name, options.config)
    if options.attach:
        from retrytrap.run.attach import served_scenario

        served = asyncio.run(served_scenario(options))
        scenario = scenario or served
        scenario.webhook = scenario.webhook or served.webhook
    if webhook:
        check_url(with_any_port(webhook.partition("?")[0]), "--webhook")
        scenario = scenario or Scenario()
        scenario.webhook = replace(scenario.webhook or Webhook(), url=webhook)
    if scenario and scenario.webhook and not has_command:
        scenario.webhook.seed_events = True  # nothing else would set the work off
    return scenario
