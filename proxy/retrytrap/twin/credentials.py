"""API keys. Any key is valid, if it has one of Stripe's prefixes."""

import base64

from retrytrap.formats.forms import Params
from retrytrap.model.http import Request
from retrytrap.twin.errors import ApiError

# What a browser may do with a publishable key.
_PUBLIC_PATHS = (
    "/v1/tokens",
    "/v1/sources",
    "/v1/payment_methods",
    "/v1/payment_intents/",
    "/v1/setup_intents/",
    "/v1/payment_pages/",
)


def authenticate(request: Request, params: Params) -> None:
    scheme, _, key = request.header("authorization").strip().partition(" ")
    if scheme.lower() == "basic":
        try:
            key = base64.b64decode(key).decode().partition(":")[0]
        except ValueError:
            key = "unreadable"
    in_form = params.pop("key", "")
    key = key.strip() or str(in_form)
    if not key:
        raise ApiError("You did not provide an API key.", status=401)
    if key.startswith("pk_") and not request.path.startswith(_PUBLIC_PATHS):
        message = "This API call cannot be made with a publishable API key. Please use a secret API key."
        raise ApiError(message, code="secret_key_required", status=403)
    if not key.startswith(("sk_", "rk_", "pk_")):
        masked = key[-4:].rjust(min(len(key), 40), "*") if len(key) > 12 else "*" * len(key)
        raise ApiError(f"Invalid API Key provided: {masked!a}", status=401)
