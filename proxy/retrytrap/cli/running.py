"""run, record and replay."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from retrytrap.cli import options as shared

if TYPE_CHECKING:
    from retrytrap.cli.output import Reports
    from retrytrap.run.options import Options
    from retrytrap.scenario.schema import Scenario

_live_options = shared.together(
    shared.network_options,
    shared.cassette_options,
    shared.agent_options,
    click.option(
        "--runs", type=click.IntRange(1, 10_000), metavar="N", help="Run N times, for an agent that varies."
    ),
    click.option(
        "--fault-seed", type=int, default=0, metavar="N", help="Seeds the faults that have a probability."
    ),
    click.option("--webhook", metavar="URL", help="Send the twin's signed events to URL."),
    shared.report_options,
)


@click.command(cls=shared.AgentCommand)
@shared.scenario_argument
@shared.upstream_option("twin")
@_live_options
def run(**given: Any) -> None:
    """Run an agent against the Stripe twin, with a scenario's faults.

    SCENARIO is a file, or a name from `retrytrap scenarios`.

    \b
    Examples:
      retrytrap run refund-retry -- python agent.py
      retrytrap run my.yaml --runs 5 --html report.html -- node agent.js
    """
    _run_live(given, needs_stripe=True)


@click.command(cls=shared.AgentCommand)
@shared.scenario_argument
@shared.upstream_option("live")
@_live_options
def record(**given: Any) -> None:
    """Record an agent's real traffic, and audit it.

    With faults or a seed, only test keys are let through to Stripe.

    \b
    Examples:
      retrytrap record --cassette session.cassette -- python agent.py
      retrytrap record refund-retry --upstream http://127.0.0.1:8420 -- python agent.py
    """
    _run_live(given, needs_stripe=False)


@click.command(cls=shared.AgentCommand)
@click.argument("tape", metavar="CASSETTE", type=shared.FILE)
@shared.timed_option
@shared.salvage_option
@shared.cassette_options
@shared.agent_options
@shared.report_options
def replay(tape: Path, salvage: bool, command: list[str], cassette: Path | None, **given: Any) -> None:
    """Run an agent against a recording, with no network.

    \b
    Example:
      retrytrap replay session.cassette -- python agent.py
    """
    from retrytrap.cli.output import Reports
    from retrytrap.run.options import new_cassette
    from retrytrap.run.session import scenario_of

    reports = Reports(given, [tape, cassette])
    options = with_tape(shared.make_options(**given), tape, salvage)
    assert options.replay
    _launch(scenario_of(options.replay), options, command, cassette or new_cassette("replay"), reports)


def with_tape(options: "Options", tape: Path, salvage: bool) -> "Options":
    from dataclasses import replace

    from retrytrap.api import open_recording
    from retrytrap.cassette.load import check_replayable

    recording = open_recording(tape, options.config, salvage=salvage)
    check_replayable(recording)
    return replace(options, replay=recording)


def chosen_scenario(name: str | None, options: "Options", webhook: str | None = None) -> "Scenario | None":
    from msgspec.structs import replace

    from retrytrap.net.routes import check_url
    from retrytrap.scenario.load import load_scenario
    from retrytrap.scenario.schema import Scenario, Webhook

    scenario = None if name is None else load_scenario(name, options.config)
    if webhook:
        check_url(webhook.partition("?")[0], "--webhook")
        scenario = scenario or Scenario()
        scenario.webhook = replace(scenario.webhook or Webhook(), url=webhook)
    return scenario


def _run_live(given: dict[str, Any], *, needs_stripe: bool) -> NoReturn:
    from retrytrap.cli.output import Reports
    from retrytrap.run.options import new_cassette
    from retrytrap.scenario.schema import Scenario

    name, command, cassette, runs, webhook = map(
        given.pop, ("scenario", "command", "cassette", "runs", "webhook")
    )
    reports = Reports(given, [name, cassette])
    options = shared.make_options(**given)
    scenario = chosen_scenario(name, options, webhook)
    if needs_stripe or runs:
        scenario = scenario or Scenario()
        scenario.runs = runs or scenario.runs
    _launch(
        scenario,
        options,
        command,
        cassette or new_cassette(name or ("run" if needs_stripe else "record")),
        reports,
    )


def _launch(
    scenario: "Scenario | None", options: "Options", command: list[str], cassette: Path, reports: "Reports"
) -> NoReturn:
    from retrytrap.agent.output import OutputWriters
    from retrytrap.report.terminal import print_finding
    from retrytrap.run.launch import Watcher, run_agent
    from retrytrap.run.signals import until_signalled

    with (
        OutputWriters(options.timeout, report_on_stdout=reports.use_stdout) as outlets,
        outlets.for_our_messages(),
    ):
        outputs = (outlets.err if reports.use_stdout else outlets.out, outlets.err)
        report = until_signalled(
            lambda stop: run_agent(
                scenario,
                options,
                command,
                cassette,
                Watcher(outputs, lambda found: print_finding(found, sys.stderr), stop),
            ),
            outlets.hurry,
        )
        click.echo(err=True)
        reports.finish(report, options.config, sys.stderr)
