"""A request's parameters: picking some of them, and checking them against schema.json.

Functions that take several names take them as one string, such as "amount currency".

tests/twin/make_schema.py writes schema.json. A type there is one of:

    a hash of names   "!" lists the required names, and "=" gives a scalar that is accepted in place of the hash
    a list            it holds the type of the items
    "#name"           a hash that several routes share
    alternatives      such as "<int>|now"
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from retrytrap.formats.forms import Params, form_text
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import Invalid, missing

SCHEMA_FILE = Path(__file__).with_name("schema.json")
MAX_STRING = 5000
MAX_EVIDENCE = 20_000


def pick(source: Params, names: str) -> Params:
    return {name: source[name] for name in names.split() if source.get(name) is not None}


def pick_with_empty(source: Params, names: str) -> Params:
    """As `pick`, but keeps the parameters that were sent empty, which is how a request unsets a field."""
    return {name: source[name] for name in names.split() if name in source}


def omit(source: Params, names: str) -> Params:
    unwanted = names.split()
    return {name: value for name, value in source.items() if name not in unwanted}


def refuse_unmodelled(params: Params, names: str) -> None:
    """Raises Unsupported if any of these parameters is in use. Ignoring it could give a wrong amount."""
    for name, value in pick(params, names).items():
        if value.get("enabled", True) if isinstance(value, dict) else value:
            raise Unsupported(f"the parameter {name}")


def present(source: Params) -> Params:
    """The parameters that are not None."""
    return {name: value for name, value in source.items() if value is not None}


class Schema(msgspec.Struct):
    version: str
    unserved: list[str]
    parameters: dict[str, Any]
    shapes: dict[str, Any]


@cache
def _schema() -> Schema:
    return msgspec.json.decode(SCHEMA_FILE.read_bytes(), type=Schema)


def api_version() -> str:
    """The newest API version that the twin knows."""
    return _schema().version


def unserved_routes() -> list[str]:
    """Stripe's routes that the twin lacks, and whose last word it would otherwise take for an id."""
    return _schema().unserved


def route_key(route: str) -> str:
    return re.sub(r"\{\w+\}", "*", route)


def parameters_of(route: str) -> dict[str, Any]:
    shape: dict[str, Any] = resolved(_schema().parameters[route_key(route)])
    return shape


def resolved(expected: Any) -> Any:
    """The shared hash that a type such as "#name" stands for. Any other type is returned as it is."""
    return _schema().shapes[expected] if isinstance(expected, str) and expected.startswith("#") else expected


def validate(route: str, params: Params) -> Params:
    """The parameters with their real types. An empty string, which unsets a field, becomes None."""
    return _hash(parameters_of(route), params, "")


def _hash(shape: dict[str, Any], given: Params, parent: str) -> Params:
    def full_name(key: str) -> str:
        return f"{parent}[{key}]" if parent else key

    unknown = [full_name(key) for key in given if key not in shape or key in ("!", "=")]
    if unknown:
        message = f"Received unknown parameter{'s' * (len(unknown) > 1)}: {', '.join(unknown[:20])}"
        raise Invalid(message, code="parameter_unknown", param=unknown[0])
    params = {key: _value(shape[key], value, full_name(key)) for key, value in given.items()}
    for key in shape.get("!", ()):
        if key not in params:
            raise missing(full_name(key))
        if params[key] is None:
            raise _empty(full_name(key))
    return params


def _value(expected: Any, value: Any, name: str) -> Any:
    expected = resolved(expected)
    if value is None or value == "":
        if expected == "<int>" and name.startswith("amount"):
            raise _empty(name)  # if it counted as absent, it would mean the whole amount
        return None
    if isinstance(expected, list):
        if not isinstance(value, list):
            raise Invalid("Invalid array", param=name)
        items = (_value(expected[0], item, f"{name}[{index}]") for index, item in enumerate(value))
        return [item for item in items if item is not None] or None
    if isinstance(expected, dict):
        if isinstance(value, dict):
            return _hash(expected, value, name)
        if "=" not in expected:
            raise Invalid("Invalid object", param=name)
        expected = expected["="]
    if "<any>" in expected:
        return value
    return _metadata(value, name) if "<map>" in expected else _scalar(expected.split("|"), value, name)


def _scalar(choices: list[str], value: Any, name: str) -> Any:
    text = form_text(value)
    shown = text[:100]
    if text in choices and not text.startswith("<"):
        return text
    if "<bool>" in choices and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if "<int>" in choices and re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    if "<float>" in choices and re.fullmatch(r"-?[0-9]{0,18}\.?[0-9]{1,18}", text):
        return float(text)
    if "<str>" in choices:
        if isinstance(value, dict | list):
            raise Invalid(f"Invalid string: {shown}", param=name)
        if len(text) > (limit := MAX_EVIDENCE if name.startswith("evidence") else MAX_STRING):
            raise Invalid(f"Invalid string: {text[:4]}...; must be at most {limit} characters", param=name)
        return text
    if "<int>" in choices:
        raise Invalid(f"Invalid integer: {shown}", code="parameter_invalid_integer", param=name)
    if "<bool>" in choices or "<float>" in choices:
        raise Invalid(f"Invalid {'boolean' if '<bool>' in choices else 'decimal'}: {shown}", param=name)
    allowed = ", ".join(choice for choice in choices if choice != "<empty>")
    raise Invalid(f"Invalid {name}: must be one of {allowed}", param=name)


def _metadata(value: Any, name: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Invalid("Invalid object", param=name)
    pairs = {}
    for key, item in value.items():
        if item and isinstance(item, dict | list):
            raise Invalid("Invalid value type: metadata values must be strings", param=name)
        pairs[str(key)] = text = form_text(item)
        if len(str(key)) > 40:
            raise Invalid("Metadata keys can have up to 40 characters.", param=name)
        if len(text) > 500:
            raise Invalid("Metadata values can have up to 500 characters.", param=name)
    return pairs


def _empty(name: str) -> Invalid:
    message = f"You passed an empty string for '{name}', which cannot be unset."
    return Invalid(message, code="parameter_invalid_empty", param=name)
