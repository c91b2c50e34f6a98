"""`retrytrap record`: as `run`, but live Stripe is the default upstream."""

from typing import Any

import click

from retrytrap.cli import options as shared
from retrytrap.cli.command import AgentCommand
from retrytrap.cli.run import run_options, run_upstream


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
