"""`retrytrap run`, `record` and `replay`: each runs an agent once, with another upstream."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from retrytrap.cli import options as shared
from retrytrap.cli.options import AgentCommand

if TYPE_CHECKING:
    from retrytrap.cli.output import Reports
    from retrytrap.run.options import Options
    from retrytrap.scenario.schema import Scenario

run_options = shared.together(
    shared.network_options,
    shared.cassette_options,
    shared.agent_options,
    click.option(
        "--runs",
        type=click.IntRange(1, 10_000),
        metavar="N",
        help="Repeat the run N times, for an agent whose behaviour varies.",
    ),
    click.option(
        "--fault-seed",
        type=int,
        default=0,
        metavar="N",
        help="The random seed for faults that have a `probability`.",
    ),
    shared.webhook_option,
    shared.service_options,
    shared.report_options,
)


@click.command(cls=AgentCommand)
@shared.scenario_argument
@shared.upstream_option("twin")
@shared.model_options
@shared.attach_option
@run_options
def run(**given: Any) -> None:
    """Run an agent under a scenario's faults, and judge it.

    SCENARIO is a file, or a name from `retrytrap scenarios`. Requests to Stripe go to the built-in twin, unless
    --upstream says otherwise.

    \b
    Examples:
      retrytrap run refund-retry -- python agent.py
      retrytrap run refund-retry --model clean.cassette -- python agent.py
      retrytrap run my.yaml --runs 5 --html report.html -- node agent.js
      retrytrap run refund-retry --procfile Procfile -- curl -f -d ticket=7 'localhost:$PORT/refunds'
    """
    run_upstream(given, needs_stripe=True)


def run_upstream(given: dict[str, Any], *, needs_stripe: bool) -> NoReturn:
    from retrytrap.cassette.names import new_cassette
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import chosen_scenario, make_options
    from retrytrap.scenario.schema import Scenario

    name, command, cassette, runs, webhook = map(
        given.pop, ("scenario", "command", "cassette", "runs", "webhook")
    )
    reports = Reports(given, [name, cassette])
    options = make_options(**given)
    scenario = chosen_scenario(name, options, webhook, has_command=bool(command))
    if needs_stripe or runs:
        scenario = scenario or Scenario()
        scenario.runs = runs or scenario.runs
    launch_and_report(
        scenario,
        options,
        command,
        cassette or new_cassette(name or ("run" if needs_stripe else "record")),
        reports,
    )


def launch_and_report(
    scenario: "Scenario | None", options: "Options", command: list[str], cassette: Path, reports: "Reports"
) -> NoReturn:
    from retrytrap.agent.output import OutputWriters
    from retrytrap.report.terminal import print_warning
    from retrytrap.report.verdicts import report_of_runs
    from retrytrap.run.launcher import Watcher
    from retrytrap.run.loops import until_signalled
    from retrytrap.run.runs import run_agent

    with (
        OutputWriters(options.timeout, report_on_stdout=reports.use_stdout) as writers,
        writers.as_std_streams(),
    ):
        outputs = (writers.err if reports.use_stdout else writers.out, writers.err)
        verdicts = until_signalled(
            lambda stop: run_agent(
                scenario,
                options,
                command,
                cassette,
                Watcher(outputs, lambda found: print_warning(found, sys.stderr), stop),
            ),
            writers.stop_waiting,
        )
        click.echo(err=True)
        report = report_of_runs(verdicts, are_repeats=bool(scenario and scenario.runs > 1))
        reports.finish(report, options.config, sys.stderr)


@click.command(cls=AgentCommand)
@shared.scenario_argument
@shared.upstream_option("live")
@run_options
def record(**given: Any) -> None:
    """Record an agent's real traffic, and audit it.

    Requests go to real Stripe, unless --upstream says otherwise. If SCENARIO has faults or a seed, only requests
    with a test key are forwarded.

    \b
    Examples:
      retrytrap record --cassette session.cassette -- python agent.py
      retrytrap record refund-retry --upstream http://127.0.0.1:8420 -- python agent.py
    """
    run_upstream(given, needs_stripe=False)


@click.command(cls=AgentCommand)
@click.argument("source", metavar="CASSETTE", type=shared.FILE)
@shared.timed_option
@shared.salvage_option
@shared.connect_option
@shared.cassette_options
@shared.agent_options
@shared.service_options
@shared.report_options
def replay(source: Path, salvage: bool, command: list[str], cassette: Path | None, **given: Any) -> None:
    """Run an agent against a recording, with no network.

    \b
    Example:
      retrytrap replay session.cassette -- python agent.py
    """
    from retrytrap.cassette.names import new_cassette
    from retrytrap.cli.output import Reports
    from retrytrap.cli.run_setup import make_options, with_replay
    from retrytrap.run.header import scenario_of

    reports = Reports(given, [source, cassette])
    options = with_replay(make_options(**given), source, salvage)
    assert options.replay
    launch_and_report(
        scenario_of(options.replay), options, command, cassette or new_cassette("replay"), reports
    )
