"""A scenario as it may be saved: with no secret, and still able to run."""

import os
from typing import Any

from msgspec.structs import replace

from retrytrap.config.schema import Config
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.redact import Redactor, secrets_in
from retrytrap.redact.placeholders import PLACEHOLDER, bare
from retrytrap.scenario.load import from_data, to_data
from retrytrap.scenario.schema import Scenario
from retrytrap.twin import banks, cards

# The twin checks these fields of a seed, and would refuse a mask.
_TEST_VALUES = {
    "number": cards.VISA,
    "cvc": "123",
    "account_number": "000123456789",
    "iban": "DE89370400440532013000",
}


def shareable(scenario: Scenario, config: Config) -> Scenario:
    """A secret in `env` is left for the environment to supply. On the twin any key will do."""
    clean = from_data(Redactor(config.redact, secrets_in(os.environ | scenario.env)).value(to_data(scenario)))
    env = {
        name: value
        for name, value in clean.env.items()
        if value == scenario.env.get(name) or DEFAULT_PROVIDER.is_credential(value)
    }
    # A fault is chosen before the request is redacted, so it must not ask for a placeholder.
    faults = [
        replace(
            rule,
            match=PLACEHOLDER.sub("*", rule.match),
            after=rule.after and PLACEHOLDER.sub("*", rule.after),
            target=rule.target if rule.target == given.target else None,
            params={name: value for name, value in rule.params.items() if value == given.params.get(name)},
        )
        for given, rule in zip(scenario.faults, clean.faults, strict=True)
    ]
    return replace(clean, env=env, faults=faults, seed=_with_test_values(clean.seed, scenario.seed))


def _with_test_values(clean: Any, given: Any, name: str = "") -> Any:
    """Stripe's test numbers are public and decide what happens, so they stay. One takes the place of any other."""
    if clean == given or name == "metadata":
        return clean
    if isinstance(clean, dict):
        return {key: _with_test_values(value, given.get(key, value), key) for key, value in clean.items()}
    if isinstance(clean, list):
        return [_with_test_values(item, old, name) for item, old in zip(clean, given, strict=True)]
    if name not in _TEST_VALUES:
        return clean
    return given if bare(str(given)).upper() in {*cards.CARDS, *banks.ACCOUNTS} else _TEST_VALUES[name]
