"""What replaces a secret.

| placeholder | for                       | example                                         |
| hash        | a key or token            | REDACTEDxlvpntka                                |
| mask        | a card or account number  | XXXXXXXX6789, or 733228336789 as a JSON number  |
| bare mark   | a password or CVC         | REDACTED, XXX                                   |

A hash depends on the secret alone, so it is the same in every run and field. It holds only letters, so it needs no
escaping. A number or a password could be guessed from its hash, which is why those get none. Every placeholder is
recognisable, so redacting twice changes nothing.
"""

import hashlib
import re

MARK = "REDACTED"
NUMBER_MARK = "73322833"  # the same word on a telephone's keys. Unlike 0, it is not also an ordinary value
NO_CVC = "XXX"
SHORTEST_HASH = 8

MARKED = re.compile(rf"{MARK}[a-z]*(?:@redacted\.invalid)?")
PLACEHOLDER = re.compile(rf"{MARKED.pattern}|XXXX++[A-Za-z0-9]{{0,4}}|{NO_CVC}|{NUMBER_MARK}[0-9]{{0,4}}")

_LETTERS = bytes(ord("a") + byte % 26 for byte in range(256))
_GROUPING = re.compile(r"[\W_]")
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+")


def hashed(secret: str) -> str:
    """As long as the secret, or 16 characters if that is more. An email address stays one."""
    digest = hashlib.shake_256(secret.encode(errors="surrogatepass"))
    if _EMAIL.fullmatch(secret):
        return f"{MARK}{digest.digest(SHORTEST_HASH).translate(_LETTERS).decode()}@redacted.invalid"
    return MARK + digest.digest(max(SHORTEST_HASH, len(secret) - len(MARK))).translate(_LETTERS).decode()


def is_marked(text: str) -> bool:
    """Whether it is a hash, or the bare mark."""
    return MARKED.fullmatch(text) is not None


def bare(number: str) -> str:
    """Without the spaces and marks that group it."""
    return _GROUPING.sub("", number)


def masked(number: str, shown: int = 4) -> str:
    """Hides all but the end of a number, whose hash could be reversed by trial. At least four digits are hidden."""
    number = bare(number)
    hidden = max(len(number) - shown, 4)
    return "X" * hidden + number[hidden:]


def shown_by(placeholder: str) -> str:
    """The end of the number that a mask hides. Other placeholders show nothing."""
    return "" if placeholder.startswith(MARK) else placeholder.removeprefix(NUMBER_MARK).lstrip("X")


def as_number(placeholder: str) -> str:
    """The placeholder for a JSON number, which must stay a number."""
    return NUMBER_MARK + shown_by(placeholder)


def is_placeholder(text: str) -> bool:
    return PLACEHOLDER.fullmatch(text) is not None
