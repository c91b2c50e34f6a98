"""What becomes of a value whose name says that it is secret."""

import re

from retrytrap.redact.edits import Edit, apply, from_base64, shifted, to_base64
from retrytrap.redact.placeholders import (
    MARK,
    NO_CVC,
    NO_DIGITS,
    UNMISTAKABLE,
    bare,
    hidden,
    is_marked,
    is_placeholder,
    masked,
    tagged,
)
from retrytrap.redact.rules import heuristics, vendor_keys
from retrytrap.redact.rules.field_names import NUMBERS, PASSWORDS, UNNAMED, FieldKind
from retrytrap.redact.rules.known_secrets import KnownSecrets
from retrytrap.redact.rules.numbers import PERSONAL_SHOWN

_SCHEME = re.compile(r"(bearer|basic|token) +", re.IGNORECASE)
_CVC = re.compile(r"\s*\d{2,5}\s*")
_CODE = re.compile(r"[A-Z]{0,4}[0-9][A-Z0-9 -]*")
_CARD = re.compile(r"[\s.+-]*(?:\d[\s.+-]*){8,}")
# This allows no underscore, so that the id of an object, such as txi_1A, stays.
_OFFICIAL_NUMBER = re.compile(r"(?=(?:\D*+\d){3})[A-Za-z0-9\s./&*+-]{4,48}")
_FOLDER_OR_COUNT = re.compile(r"/[a-z0-9_./ -]*|~|[0-9]{1,3}|[0-9]+\.[0-9]+")
# What vendors ask for as the password when the user is the key.
_DUMMY_PASSWORD = re.compile(r".?|x+|api(?:_?token|_?key)?|x-oauth-basic|none|unused|dummy", re.IGNORECASE)
# Twilio's user names the account, and is in every path too.
_ACCOUNT_SID = re.compile(r"(?:AC|SK)[0-9A-Za-z]{32}")


def is_key_as_user(user: str, password: str) -> bool:
    """Whether basic authentication has its secret in the user's place."""
    if _ACCOUNT_SID.fullmatch(user) or "@" in user:
        return False
    if _DUMMY_PASSWORD.fullmatch(password):
        return len(user) >= 16 or (len(user) >= 12 and heuristics.is_distinctive(user))
    return heuristics.is_random(user) and not user.isalpha() and not heuristics.is_distinctive(password)


class NamedValues:
    def __init__(self, known: KnownSecrets) -> None:
        self._known = known

    def named(self, kind: FieldKind, value: str) -> list[Edit]:
        """The edits that a value needs for the sake of its field's name."""
        if kind in UNNAMED or not value.strip() or UNMISTAKABLE.fullmatch(value):
            return []
        if kind in PASSWORDS:
            return self._password(kind, value)
        if is_placeholder(value):
            return []
        if kind in NUMBERS:
            return self._number(kind, value)
        if kind is FieldKind.PRIVATE:
            return self._secret(value, mark=NO_DIGITS)
        if vendor_keys.is_key(value):
            return vendor_keys.key_edits(value)
        if kind is FieldKind.DOUBTFUL:
            return self._secret(value, learn=False) if heuristics.is_opaque(value) else []
        if scheme := _SCHEME.match(value):
            return shifted(self._credential(scheme[1].lower(), value[scheme.end() :]), scheme.end())
        if heuristics.is_flag(value) or heuristics.is_quantity(value):
            return []
        if kind is FieldKind.SECRET:
            return self._secret(value)
        if (
            len(value) < heuristics.SHORTEST
            or heuristics.is_object_id(value)
            or heuristics.is_file_path(value)
        ):
            return []
        # A header may hold only an id. If that were learned, it would be replaced in every body too.
        is_sure = kind is FieldKind.MAYBE_SECRET or (
            heuristics.is_random(value) and not heuristics.is_uuid(value)
        )
        return self._secret(value, learn=is_sure)

    def following(self, kind: FieldKind, word: str, *, is_linked: bool) -> list[Edit]:
        """As `named`, for a word that merely comes after a name, and so must itself look like a secret.

        The test is looser if it `is_linked` to the name, as by "is" or a colon.
        """
        value = _SCHEME.sub("", word, 1)
        if kind is FieldKind.PIN or kind in NUMBERS:
            fits = _CODE.fullmatch(value) is not None
        elif not heuristics.is_one_value(value):
            fits = False
        elif (is_linked or value != word) and heuristics.is_distinctive(value):
            fits = True
        else:
            fits = heuristics.is_made_up(value) and (kind in PASSWORDS or len(value) >= 12)
        return self.named(kind, word) if fits and MARK not in word else []

    def login(self, text: str) -> list[Edit]:
        """The edits for `user:password`. A user that is only a name stays, and is not learned."""
        user, _, password = text.partition(":")
        edits = shifted(self._drop(password), len(user) + 1)
        return edits + (self._secret(user) if is_key_as_user(user, password) else vendor_keys.key_edits(user))

    def _number(self, kind: FieldKind, value: str) -> list[Edit]:
        if kind is FieldKind.CVC:
            return [Edit(0, len(value), tagged(NO_CVC, value.strip()))] if _CVC.fullmatch(value) else []
        shape = _CARD if kind is FieldKind.CARD else _OFFICIAL_NUMBER
        if not shape.fullmatch(value) or heuristics.is_uuid(value):
            return []
        if len(bare(value)) < (4 if kind is FieldKind.PERSONAL else 5):
            return []  # so short a number is a row's, or only the last four digits
        mask = masked(value, PERSONAL_SHOWN if kind is FieldKind.PERSONAL else 4)
        self._known.learn_number(value, mask)
        return [Edit(0, len(value), mask)]

    def _password(self, kind: FieldKind, value: str) -> list[Edit]:
        has_digits = len(value) >= 4 and sum(map(str.isdigit, value)) >= 3
        if kind is FieldKind.PIN and not has_digits and not heuristics.is_random(value):
            return []
        if kind is FieldKind.MAYBE_PASSWORD and (
            heuristics.is_file_path(value) or _FOLDER_OR_COUNT.fullmatch(value)
        ):
            return []
        if heuristics.is_flag(value) or (value.isdigit() and is_placeholder(value)):
            return []
        return self._drop(value)

    def _drop(self, password: str) -> list[Edit]:
        if not password.strip() or is_marked(password):
            return []
        if vendor_keys.is_key(password):
            return vendor_keys.key_edits(password)
        mark = tagged(MARK, password)
        self._known.learn(password, mark)
        return [Edit(0, len(password), mark)]

    def _secret(self, value: str, *, learn: bool = True, mark: str = MARK) -> list[Edit]:
        if vendor_keys.is_key(value):
            return vendor_keys.key_edits(value)
        if not value or is_marked(value):
            return []
        placeholder = hidden(value, mark)
        if learn:
            self._known.learn(value, placeholder)
        return [Edit(0, len(value), placeholder)]

    def _credential(self, scheme: str, value: str) -> list[Edit]:
        plain = from_base64(value) if scheme == "basic" else None
        if plain is None or ":" not in plain:
            return self._secret(value)
        user, _, password = plain.partition(":")
        # With no password, the user must be the key.
        edits = [*self.login(plain), *self._known.edits(user)] if password else self._secret(user)
        return [Edit(0, len(value), to_base64(apply(plain, edits)))] if edits else []
