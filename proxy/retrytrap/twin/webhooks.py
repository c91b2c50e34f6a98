"""The signature that Stripe puts on a webhook."""

import hashlib
import hmac


def sign(payload: bytes, secret: str, now: int) -> str:
    """The value of the Stripe-Signature header."""
    signature = hmac.new(secret.encode(), b"%d.%s" % (now, payload), hashlib.sha256).hexdigest()
    return f"t={now},v1={signature}"
