"""The credentials in a request or an environment."""

import base64
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote

from retrytrap.forms import params_of
from retrytrap.model import Request
from retrytrap.redact.known import is_distinctive
from retrytrap.redact.names import Kind, kind_of, path_of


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
    """The values of variables that are named as secrets, and the passwords in URLs."""
    secrets = []
    for name, value in environ.items():
        words = "_".join(path_of(name))
        kind, value = kind_of(words), value.strip()
        if password := re.search(r"://[^/:@]*:([^/@]+)@", value):
            secrets += [unquote(password[1])] * is_distinctive(password[1])
        elif value.startswith(("/", "~/", "./")) or "://" in value or kind is Kind.IDENTIFIER:
            continue  # it says where the secret is, as PWD and GOOGLE_APPLICATION_CREDENTIALS do
        elif kind in (Kind.SECRET, Kind.MAYBE_SECRET, Kind.PASSWORD):
            secrets += [value] * (len(value) >= 12 or is_distinctive(value))
        elif words.endswith("_key") and len(value) >= 20 and is_distinctive(value):
            secrets.append(value)
    return secrets
