"""What replaces a secret.

| placeholder | for                         | example                   |
| hash        | a key or token              | REDACTEDxlvpntka          |
| mask        | a card or account number    | XXXXXXXX6789_kqzvhtwbnrea |
| mark        | a password or a short token | REDACTED_kqzvpmcuyald     |
| number      | any of them, as JSON number | 7332280418265389          |

A hash depends on the secret alone, so it is the same in every run and field. A number or a password could be guessed
from its hash, so it gets a *tag* instead: a hash under this machine's key, which still tells two values apart. No
placeholder needs escaping, and each is recognisable, so redacting twice changes nothing.
"""

import hashlib
import hmac
import os
import re
import tempfile
from contextlib import suppress
from functools import cache

from retrytrap.formats.files import home_folder

MARK = "REDACTED"
NUMBER_MARK = "73322833"  # REDACTED on a telephone's keys. Unlike 0, it is not also an ordinary value
NO_CVC = "XXX"
# For what the user names as private. A mark would not do, since a replay lets any two marks match.
NO_DIGITS = "XXXX"
SHORTEST_HASH = 8
_SHORTEST_UNGUESSABLE = 12

# Four letters name the key, and eight the value. Earlier releases wrote no tags.
_TAG = "_[a-z]{12}"
_TAGGED_NUMBER = rf"{NUMBER_MARK[:6]}[0-9]{{8}}"
_MASK = rf"XXXX++[A-Za-z0-9]{{0,4}}|{NO_CVC}"
MARKED = re.compile(rf"{MARK}(?:{_TAG}|[a-z]*(?:@redacted\.invalid)?)")
# The placeholders that no real value could hold by chance.
UNMISTAKABLE = re.compile(rf"{MARKED.pattern}|(?<!X)(?:{_MASK}){_TAG}")
PLACEHOLDER = re.compile(
    rf"{MARKED.pattern}|(?:{_MASK})(?:{_TAG})?|{_TAGGED_NUMBER}[0-9]{{0,2}}|{NUMBER_MARK}[0-9]{{0,4}}"
)

_LETTERS = bytes(ord("a") + byte % 26 for byte in range(256))
_GROUPING = re.compile(r"[\W_]")
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+")


def hashed(secret: str) -> str:
    """A hash as long as the secret, and of at least 16 characters. That of an email address is an address too."""
    digest = hashlib.shake_256(secret.encode(errors="surrogatepass"))
    if _EMAIL.fullmatch(secret):
        return f"{MARK}{digest.digest(SHORTEST_HASH).translate(_LETTERS).decode()}@redacted.invalid"
    return MARK + digest.digest(max(SHORTEST_HASH, len(secret) - len(MARK))).translate(_LETTERS).decode()


def tagged(placeholder: str, secret: str) -> str:
    key = tag_key()
    digest = hmac.digest(key, secret.encode(errors="surrogatepass"), "sha256")
    return f"{placeholder}_{(hashlib.sha256(key).digest()[:4] + digest[:8]).translate(_LETTERS).decode()}"


def hidden(secret: str, mark: str = MARK) -> str:
    """The hash of a secret, or a tagged mark if the secret could be guessed from its hash."""
    is_guessable = len(secret) < _SHORTEST_UNGUESSABLE or secret.lower() == secret.upper()
    return tagged(mark, secret) if is_guessable and not _EMAIL.fullmatch(secret) else hashed(secret)


def untagged(text: str) -> str:
    """The text without the tags of its placeholders, which differ between machines."""

    def without_tag(found: re.Match[str]) -> str:
        number = re.match(_TAGGED_NUMBER, found[0])
        return NUMBER_MARK + found[0][number.end() :] if number else found[0].partition("_")[0]

    return PLACEHOLDER.sub(without_tag, text)


def tags_differ(one: str, other: str) -> bool:
    """Whether masks in the same places of two texts were made under one key, and of different values."""
    old, new = (re.findall(rf"XXXX[A-Za-z0-9]{{0,4}}({_TAG})", text) for text in (one, other))
    return len(old) == len(new) and any(a != b and a[:5] == b[:5] for a, b in zip(old, new, strict=True))


def is_marked(text: str) -> bool:
    """Whether it is a hash or a mark."""
    return MARKED.fullmatch(text) is not None


def bare(number: str) -> str:
    """The number without the spaces and punctuation that group its digits."""
    return _GROUPING.sub("", number)


def masked(number: str, shown: int = 4) -> str:
    """Hides all but the end of a number, whose hash could be reversed by trial. At least four digits are hidden."""
    number = bare(number)
    crosses = max(len(number) - shown, 4)
    return tagged("X" * crosses + number[crosses:], number.upper())


def shown_by(placeholder: str) -> str:
    """The end of the number that a mask hides. Other placeholders show nothing."""
    return "" if placeholder.startswith(MARK) else untagged(placeholder).removeprefix(NUMBER_MARK).lstrip("X")


def as_number(placeholder: str) -> str:
    """The placeholder for a JSON number, which must stay a number, and one that JavaScript holds exactly."""
    tag = int.from_bytes(hashlib.sha256(placeholder.encode()).digest()) % 10**8
    return f"{NUMBER_MARK[:6]}{tag:08}{shown_by(placeholder)[-2:]}"


def is_placeholder(text: str) -> bool:
    return PLACEHOLDER.fullmatch(text) is not None


@cache
def tag_key() -> bytes:
    """The key that tags are made with. It stays on this machine, so that a recording is no help in guessing a value.

    It is made on first use. If it cannot be stored, it lasts only as long as this process.
    """
    key = os.urandom(32).hex().encode()
    with suppress(OSError, RuntimeError):
        path = home_folder() / "redaction.key"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Of several first runs only one can make the link, and all use its key.
            with (
                tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft,
                suppress(FileExistsError),
            ):
                draft.write(key)
                os.link(draft.name, path)
        return path.read_bytes().strip() or key
    return key
