"""The credentials in a request or an environment."""

import base64
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote

from retrytrap.formats.forms import params_of
from retrytrap.model.http import Request
from retrytrap.redact.placeholders import PLACEHOLDER
from retrytrap.redact.rules.field_names import PASSWORDS, FieldKind, kind_at, path_of
from retrytrap.redact.rules.heuristics import is_distinctive, is_file_path
from retrytrap.redact.rules.named_values import is_key_as_user
from retrytrap.redact.rules.names_in_text import logins_in

_SECRET_KINDS = (FieldKind.SECRET, FieldKind.MAYBE_SECRET, *PASSWORDS)


def stripe_mode(credential: str) -> Literal["test", "live", "unknown"]:
    match = re.match(r"(?:[srpe]k|sk_org|rkcs)_(?:(test)|live)_", credential)
    if not match:
        return "unknown"
    return "test" if match[1] else "live"


def credential_of(request: Request) -> str:
    """The bearer token, the user of basic authentication or the `key` parameter; "" if there is none.

    Of several, one that is not a test key wins, since the upstream might heed any of them.
    """
    found = [_from_header(value) for name, value in request.headers if name.lower() == "authorization"]
    if "key" in request.query or b"key" in request.body:
        key = params_of(request).get("key")
        if isinstance(key, str) and (not any(found) or stripe_mode(key) == "live"):
            found.append(key)
    return min(filter(None, found), key=lambda credential: stripe_mode(credential) == "test", default="")


def _from_header(value: str) -> str:
    scheme, _, rest = value.strip().partition(" ")
    if scheme.lower() != "basic":
        return rest.strip() or scheme
    try:
        user, _, password = base64.b64decode(rest.strip() + "==").decode().partition(":")
    except ValueError:
        return rest.strip()
    return user or password


def secrets_in(environ: Mapping[str, str]) -> list[str]:
    """The values of variables that are named as secrets, and the credentials in URLs."""
    secrets = []
    for name, value in environ.items():
        words = "_".join(path_of(name))
        kind, value = kind_at(("env", words)), value.strip()
        if logins := list(logins_in(value)):
            for _, user, password in (login.groups("") for login in logins):
                secrets += [unquote(password)] * is_distinctive(password)
                secrets += [unquote(user)] * is_key_as_user(user, password)
        elif _is_location(kind, value) or kind is FieldKind.IDENTIFIER:
            continue
        elif kind in _SECRET_KINDS:
            secrets += [value] * (len(value) >= 12 or is_distinctive(value))
        elif words.endswith("_key") and len(value) >= 20 and is_distinctive(value):
            secrets.append(value)
    return secrets


def _is_location(kind: FieldKind, value: str) -> bool:
    """Whether the value is only a path or a URL, as those of GOOGLE_APPLICATION_CREDENTIALS and PWD are."""
    if "://" in value or is_file_path(value):
        return True
    return kind not in (FieldKind.SECRET, FieldKind.PASSWORD) and value.startswith(("/", "~/", "./"))


def replayable_env(recorded: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """A recorded scenario's variables, less the redacted ones for which the environment has a value."""
    return {
        name: value
        for name, value in recorded.items()
        if not (environ.get(name) and PLACEHOLDER.search(value))
    }
