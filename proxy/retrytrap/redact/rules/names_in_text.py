"""Values that something beside them names, in text of no known syntax."""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import FORM_VALUE, Edit, shifted
from retrytrap.redact.rules.field_names import NUMBERS, UNNAMED, FieldKind, FieldNames, path_of
from retrytrap.redact.rules.heuristics import is_distinctive, is_random
from retrytrap.redact.rules.named_values import NamedValues

_BEARER = re.compile(r"\bBearer +[\w.~+/-]{16,}+=*+")
_URL_LOGIN = re.compile(r"://(([^\s/:@\"?#]*+)(?::([^\s/@\"]*+))?)@")
_NAME = re.compile(r"(?<![\w.\[\]-])([\w.\[\]-]{2,100}+)([\"']? {0,2}(?:=>|[:=>]) {0,2})")
_VALUE = re.compile(
    r"\"([^\"\\\r\n]*+)(?!\\)|'([^'\\\r\n]*+)(?!\\)"
    r"|((?i:bearer |basic )?[^\s\x00-\x1f\"'\\&,;<>()\[\]{}]*+)(?!\\[^\"nr])"
)


def logins_in(text: str) -> Iterator[re.Match[str]]:
    """In URLs, `user:password` or a key alone. The groups are the whole, the user and the password."""
    return (login for login in _URL_LOGIN.finditer(text) if login[3] or is_random(login[2]))


class NamesInText:
    def __init__(self, names: FieldNames, values: NamedValues) -> None:
        self._names = names
        self._values = values

    def bearer_edits(self, text: str) -> Iterator[Edit]:
        for match in _BEARER.finditer(text):
            if is_distinctive(match[0].split()[-1]):
                yield from shifted(self._values.named(FieldKind.SECRET, match[0]), match.start())

    def url_edits(self, text: str) -> Iterator[Edit]:
        for login in logins_in(text):
            yield from shifted(self._values.login(login[1]), login.start(1))

    def edits(self, text: str) -> Iterator[Edit]:
        """Such as `?token=x`, `API_KEY=x`, `"cvc": "x"`, `Vendor-Key: x`, `<Password>x`."""
        position = 0
        while name := _NAME.search(text, position):
            position = name.end()
            is_header = "-" in name[1] and ":" in name[2] and name[1][0].isupper()
            kind = (self._names.header_kind if is_header else self._names.kind)(path_of(name[1]))
            if kind in UNNAMED or not (value := _VALUE.match(text, position)):
                continue
            position = value.end()
            start, raw = value.start(value.lastindex or 0), value[value.lastindex or 0]
            if name[2] == "=" and text[name.start() - 1 : name.start()] in ("?", "&", "#"):
                found = self._values.named(kind, FORM_VALUE.decode(raw))
                yield from shifted(FORM_VALUE.restore(raw, found), start)
            elif value[3] is None or _is_value(kind, name, raw, text[position : position + 2]):
                yield from shifted(self._values.named(kind, raw), start)


def _is_value(kind: FieldKind, name: re.Match[str], word: str, after: str) -> bool:
    """A bare word may be a sentence or a line of code: "Password: required", `api_key=os.environ`."""
    if kind in NUMBERS:
        return not re.fullmatch(r" [0-9]", after) or kind is FieldKind.CVC  # not just the first group of one
    if is_distinctive(word) or (name[2] == ">" and after == "</"):
        return True
    is_variable = name[2] == "=" and name[1].isupper() and kind is FieldKind.PASSWORD
    return is_variable and not word.startswith(("$", "%")) and not after.startswith(("(", "["))
