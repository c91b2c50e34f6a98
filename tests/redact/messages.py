"""Made-up secrets, and ways to redact a message."""

import base64
import json
import os
from contextlib import contextmanager

import pytest

from retrytrap.model.http import Request, json_response
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import tag_key, untagged

CORE = "Planted9Secret8Value7abcdef012345"
KEY = "sk_" + f"live_{CORE}"
CARD = "4242424242424242"
IBAN = "DE89370400440532013000"
REFERENCE = "4000123456789017"  # an order's number, which happens to pass for a card
SLUG = "sk-hynix-quarterly-earnings"


def redacted(message, redactor=None):
    redactor = redactor or Redactor()
    return redactor.request(message) if isinstance(message, Request) else redactor.response(message)


def shown(value):
    """JSON's kind of data, less the tags that differ between machines."""
    return json.loads(untagged(json.dumps(value)))


def stored(document, redactor=None):
    return shown(redacted(json_response(200, document), redactor).json())


@contextmanager
def another_machine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RETRYTRAP_HOME", os.path.join(os.environ["RETRYTRAP_HOME"], "elsewhere"))
        tag_key.cache_clear()
        try:
            yield
        finally:
            tag_key.cache_clear()


def b64(text):
    return base64.b64encode(text.encode()).decode()
