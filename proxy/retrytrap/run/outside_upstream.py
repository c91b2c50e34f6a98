"""A scenario on an upstream that is not the twin: what it cannot do, its seed, and its final state."""

import os

from retrytrap.faults.rules import Rule
from retrytrap.model.errors import InputError
from retrytrap.model.results import Check
from retrytrap.net.forwarder import Forwarder
from retrytrap.run.options import Options
from retrytrap.run.upstream_client import UpstreamClient, stripe_key
from retrytrap.scenario.load import with_ids
from retrytrap.scenario.schema import Scenario


def check_rule(rule: Rule) -> None:
    if rule.behaviour.twin_only and not rule.optional:
        raise InputError(f"only the twin can inject a {rule.kind} fault. Remove it, or use --upstream twin.")


async def prepare(scenario: Scenario, options: Options, forwarder: Forwarder) -> tuple[Scenario, list[Check]]:
    """Makes the seed. Returns the scenario with the real ids, and any warning about the seed."""
    for rule in scenario.faults:
        check_rule(rule)
    if scenario.day_later:
        raise InputError("only the twin's clock can be moved. Remove `day_later`, or use --upstream twin.")
    if scenario.webhook:
        raise InputError("only the twin sends webhooks. Remove `webhook`, or use --upstream twin.")
    if not scenario.seed:
        return scenario, []
    client = _client(scenario, options, forwarder, "Seeding the upstream")
    scenario = with_ids(scenario, await client.seed(scenario.seed))
    return scenario, [
        Check(
            level="warning",
            code="seed",
            title=f"the upstream refused a PaymentIntent, so a charge was seeded without one: {charge}",
            advice="An agent that looks for the PaymentIntent will not find it. The twin has both.",
        )
        for charge in client.substitutes[:1]
    ]


async def final_objects(scenario: Scenario, options: Options, forwarder: Forwarder) -> list[str]:
    """As JSON, those that the scenario has expectations of."""
    if not (ids := scenario.watched_objects()):
        return []
    try:
        client = _client(scenario, options, forwarder, "Reading the final state")
        return [answer.body.decode() for id in ids if (answer := await client.find(id))]
    except InputError:
        return []  # the expectation says that the state could not be read


def _client(scenario: Scenario, options: Options, forwarder: Forwarder, purpose: str) -> UpstreamClient:
    key = stripe_key(os.environ | scenario.env, options.upstream, purpose, test_only=True)
    return UpstreamClient(forwarder.fetch, key, is_live=options.upstream == "live")
