"""What a field's name says about its value."""

import re
from enum import Enum, auto
from functools import lru_cache

from retrytrap.redact.settings import RedactSettings

# The words of the names that lead to a value, outermost first: ("card", "exp_month").
FieldPath = tuple[str, ...]
LONGEST_PATH = 12


class Kind(Enum):
    ORDINARY = auto()
    IDENTIFIER = auto()  # never a card, whatever its digits
    SECRET = auto()
    MAYBE_SECRET = auto()  # secret if its value looks it: `token` also names card tokens and words
    PASSWORD = auto()  # could be guessed from a hash, so it is dropped
    CARD = auto()
    CVC = auto()
    PRIVATE = auto()  # named by the user


# The first whose words end a name decides.
_ENDINGS = (
    (Kind.CVC, r"cvc2?|cvv2?|cvn|csc|(?:security|card|card_verification)_(?:code|value)"),
    (Kind.CARD, r"(?:card|cc)_?(?:number|num|no)|pan"),
    (Kind.PASSWORD, r"pass_?(?:word|phrase|code)(?:_confirmation)?|passwd|pgpassword|pwd"),
    (
        Kind.IDENTIFIER,
        r"ids?|idempotency_?(?:key|token)|(?:tracking|order|invoice)_(?:number|code)"
        r"|(?:page|next|pagination|continuation|sync|progress|client|request)_?token",
    ),
    (
        Kind.SECRET,
        r"(?:client|app|api|webhook)?secrets?|(?:api|secret|private|access|signing|subscription)_?keys?"
        r"|(?:access|refresh|id|auth|api|session|bearer|security|private|csrf|xsrf)_?tokens?"
        r"|client_assertion|code_verifier|secret_string|jwt",
    ),
    (Kind.MAYBE_SECRET, r"token|authorization|auth|credentials?|cookie|amz_signature|goog_signature"),
)


@lru_cache(maxsize=4096)
def path_of(name: str) -> FieldPath:
    """`card[expMonth]`, `card.exp_month` and `Card.Exp-Month` are all ("card", "exp_month")."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name[-200:]).lower()
    steps = (re.sub(r"[\W_]+", "_", step).strip("_") for step in re.split(r"[.\[\]]", spaced))
    return tuple(step for step in steps if step and not step.isdigit())


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind:
    for kind, ending in _ENDINGS:
        if re.search(f"(?:^|_)(?:{ending})$", name):
            return kind
    return Kind.ORDINARY


class Names:
    """The built-in names, with the user's."""

    def __init__(self, settings: RedactSettings) -> None:
        self._private = [path_of(name) for name in settings.fields]
        self._kept = [path_of(name) for name in settings.keep]
        self.kind = lru_cache(maxsize=4096)(self._kind)

    def is_ordinary(self, steps: FieldPath) -> bool:
        """Whether no value is secret for having this name, whatever the name stands within."""
        if steps and (steps[-1] == "number" or kind_of(steps[-1]) not in (Kind.ORDINARY, Kind.IDENTIFIER)):
            return False
        return not any(field[-1] in steps for field in self._private)

    def _kind(self, path: FieldPath) -> Kind:
        # Under `logprobs` a token is a word, and under `properties` a name is part of a JSON Schema.
        if not path or "logprobs" in path or _within(path, self._kept):
            return Kind.ORDINARY
        kind = Kind.CARD if path[-1] == "number" and _names_card(path[:-1]) else kind_of(path[-1])
        if kind in (Kind.CARD, Kind.CVC, Kind.PASSWORD) or not _within(path, self._private):
            return kind
        return kind if "properties" in path[:-2] else Kind.PRIVATE


def _names_card(path: FieldPath) -> bool:
    return bool(path) and path[-1].endswith(("card", "source", "external_account"))


def _within(path: FieldPath, fields: list[FieldPath]) -> bool:
    return any(path[start : start + len(field)] == field for field in fields for start in range(len(path)))
