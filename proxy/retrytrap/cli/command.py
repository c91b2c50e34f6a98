"""How a command reads its arguments, and lays out its --help."""

import re

import click

from retrytrap.model.errors import InputError

# The options that --help lists under a heading of their own, by their parameters' names.
_SECTIONS = {
    "Language model options": ("model", "model_miss"),
    "Service options": ("service", "procfile", "free_port", "ready", "idle", "settle", "webhook", "attach"),
    "Network options": (
        "routes",
        "tunnels",
        "allow_writes",
        "allow_connect",
        "upstream_ca",
        "upstream_proxy",
        "isolate",
    ),
    "Report options": ("json", "junit", "html", "accept", "ignore"),
}
# click adds a number's bounds, such as [0<x<=10000000]. Its error for a wrong number gives them too.
_BOUNDS = re.compile(r" +\[[0-9.<=]*x[<>=]+[0-9.]+\]$")


class Command(click.Command):
    """For a command that has too many options for one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Options", *_SECTIONS)}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                heading = next((each for each, names in _SECTIONS.items() if param.name in names), "Options")
                sections[heading].append((record[0], _BOUNDS.sub("", record[1])))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


class AgentCommand(Command):
    """Takes everything after `--` as the agent's command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With these, a webhook can be the trigger.
        needs_no_command = {"--", "-h", "--help", "--service", "--procfile", "--attach", "--webhook"}
        if not ctx.resilient_parsing and needs_no_command.isdisjoint(word.partition("=")[0] for word in args):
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
