"""What stands in for a secret.

A token depends on the secret alone, so it is the same in every run and place. It holds only letters,
so it needs no escaping wherever it lands. It is recognisable, so it is never redacted again.
"""

import hashlib
import re

MARK = "REDACTED"
SHORTEST_HASH = 8

TOKEN = re.compile(rf"{MARK}[a-z]*(?:@redacted\.invalid)?")

_LETTERS = bytes(ord("a") + byte % 26 for byte in range(256))
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+")


def token(secret: str) -> str:
    """As long as the secret, or 16 characters if that is more. An email address stays one."""
    digest = hashlib.shake_256(secret.encode(errors="surrogatepass"))
    if _EMAIL.fullmatch(secret):
        return f"{MARK}{digest.digest(SHORTEST_HASH).translate(_LETTERS).decode()}@redacted.invalid"
    return MARK + digest.digest(max(SHORTEST_HASH, len(secret) - len(MARK))).translate(_LETTERS).decode()


def is_token(text: str) -> bool:
    return TOKEN.fullmatch(text) is not None
