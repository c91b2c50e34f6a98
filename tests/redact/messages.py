"""Made-up secrets, and ways to redact a message."""

import base64

from retrytrap.model.http import Request, json_response
from retrytrap.redact import Redactor

CORE = "Planted9Secret8Value7abcdef012345"
KEY = "sk_" + f"live_{CORE}"
CARD = "4242424242424242"
IBAN = "DE89370400440532013000"
REFERENCE = "4000123456789017"  # an order's number, which happens to pass for a card
SLUG = "sk-hynix-quarterly-earnings"


def redacted(message, redactor=None):
    redactor = redactor or Redactor()
    return redactor.request(message) if isinstance(message, Request) else redactor.response(message)


def stored(document, redactor=None):
    return redacted(json_response(200, document), redactor).json()


def b64(text):
    return base64.b64encode(text.encode()).decode()
