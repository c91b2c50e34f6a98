"""Choosing among a request's parameters. Names are given as one string, such as "amount currency"."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported


def pick(source: Params, names: str) -> Params:
    return {name: source[name] for name in names.split() if source.get(name) is not None}


def pick_with_empty(source: Params, names: str) -> Params:
    """As `pick`, but with those that were left empty, which unsets them."""
    return {name: source[name] for name in names.split() if name in source}


def omit(source: Params, names: str) -> Params:
    unwanted = names.split()
    return {name: value for name, value in source.items() if name not in unwanted}


def refuse_unmodelled(params: Params, names: str) -> None:
    """Ignoring a parameter that changes an amount would be a silent lie."""
    for name, value in pick(params, names).items():
        if value.get("enabled", True) if isinstance(value, dict) else value:
            raise Unsupported(f"the parameter {name}")


def present(source: Params) -> Params:
    """Without what was left empty."""
    return {name: value for name, value in source.items() if value is not None}
