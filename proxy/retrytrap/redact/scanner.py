"""Finds the secrets in a text: by the name of their field, by their shape, or by being known.

Text nests: a form holds JSON that holds a URL. Each layer is decoded and searched in its own syntax.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from retrytrap.redact import shapes
from retrytrap.redact.edits import (
    ANY_ESCAPES,
    FORM_VALUE,
    JSON_STRING,
    Edit,
    Escaping,
    apply,
    disjoint,
    moved,
    shifted,
)
from retrytrap.redact.known import SHORTEST, Known, is_distinctive, is_object_id
from retrytrap.redact.names import FieldPath, Kind, Names, path_of
from retrytrap.redact.settings import RedactSettings
from retrytrap.redact.syntax import Leaf, form_leaves, is_json, json_leaves
from retrytrap.redact.tokens import MARK, TOKEN, is_token, token

MOST_LAYERS = 8
_MOST_REMEMBERED = 20_000

_UNNAMED = (Kind.ORDINARY, Kind.IDENTIFIER)
# Fields whose text a model sends a few characters at a time.
_STREAMED = {"content", "text", "delta", "arguments", "partial_json", "thinking", "reasoning_content"}

# Text with none of these has no inner layer and names no value, so it reads the same among other such text.
STRUCTURE = re.compile(r"[:=>%&\\{\[\n]")
_JSON_LINE = re.compile(r"^(?:data: ?)?([\[{][^\r\n]*)", re.MULTILINE)
_SCHEME = re.compile(r"(bearer|basic|token) +", re.IGNORECASE)
_SCHEME_IN_TEXT = re.compile(r"\bBearer +[\w.~+/-]{16,}+=*+")
_URL_PASSWORD = re.compile(r"://[^\s/:@\"]*+:([^\s/@\"]++)@")
_NAME_IN_TEXT = re.compile(r"(?<![\w.\[\]-])([\w.\[\]-]{2,100}+)([\"']? {0,2}(?:=>|[:=>]) {0,2})")
_VALUE_IN_TEXT = re.compile(
    r"\"([^\"\\\r\n]*+)(?!\\)|'([^'\\\r\n]*+)(?!\\)"
    r"|((?i:bearer |basic )?[^\s\"'\\&,;<>()\[\]{}]*+)(?!\\[^\"nr])"
)
_CVC_IN_TEXT = re.compile(r"\b(?:cv[cv]2?|security code)(?: is|:)? ([0-9]{3,4})\b", re.IGNORECASE)
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+={0,2}")


class Scanner:
    def __init__(self, settings: RedactSettings, secrets: Iterable[str]) -> None:
        self.known = Known()
        self.names = Names(settings)
        self._patterns = [re.compile(pattern) for pattern in settings.patterns]
        self.has_patterns = bool(self._patterns)
        # Digests of fields that needed no edit. A conversation sends its whole history again with every turn.
        self._clean: set[int] = set()
        for secret in secrets:
            self.known.give(secret, token(secret))

    def text(self, text: str, depth: int = 0) -> list[Edit]:
        """The edits for text of any syntax."""
        if depth >= MOST_LAYERS:
            return [*self.unmistakable(text), *shapes.card_edits(text)]
        if is_json(text):
            return self._leaves(json_leaves(text), JSON_STRING, depth)
        return self._lines(text, depth) if "\n" in text else self._prose(text, depth)

    def form(self, text: str) -> list[Edit]:
        return self._leaves(form_leaves(text), FORM_VALUE, depth=0)

    def field(self, path: FieldPath, value: str, depth: int = 0) -> list[Edit]:
        digest = hash((path, value, depth, self.known.additions))
        if digest in self._clean:
            return []
        kind = self.names.kind(path)
        if kind is Kind.IDENTIFIER and value.replace("-", "").isdigit():
            return self._by_pattern(value)
        if not (edits := self.named(kind, value) or self.text(value, depth)):
            if len(self._clean) >= _MOST_REMEMBERED:
                self._clean.clear()
            self._clean.add(digest)
        return edits

    def named(self, kind: Kind, value: str) -> list[Edit]:
        """The edits that a value needs for the sake of its field's name."""
        if kind in _UNNAMED or not value.strip() or is_token(value):
            return []
        if kind is Kind.CVC:
            return [Edit(0, len(value), "XXX")] if re.fullmatch(r"\s*\d{2,5}\s*", value) else []
        if kind is Kind.CARD:
            is_number = re.fullmatch(r"[\s.+-]*(?:\d[\s.+-]*){8,}", value)
            return [Edit(0, len(value), shapes.masked_card(value))] if is_number else []
        if shapes.is_key(value):
            return shapes.key_edits(value)
        if kind is Kind.PASSWORD:
            self.known.learn(value, MARK)
            return [Edit(0, len(value), MARK)]
        if kind is not Kind.PRIVATE:
            if scheme := _SCHEME.match(value):
                return shifted(self._credential(scheme[1].lower(), value[scheme.end() :]), scheme.end())
            if value in ("true", "false", "null") or (
                kind is Kind.MAYBE_SECRET and not _may_be_secret(value)
            ):
                return []
        return self._secret(value)

    def unmistakable(self, text: str) -> list[Edit]:
        """Vendors' keys, known values and the user's patterns."""
        return [*shapes.key_edits(text), *self.known.edits(text), *self._by_pattern(text)]

    def _secret(self, value: str) -> list[Edit]:
        if shapes.is_key(value):
            return shapes.key_edits(value)
        if not value or is_token(value):
            return []
        stand_in = token(value)
        self.known.learn(value, stand_in)
        return [Edit(0, len(value), stand_in)]

    def _credential(self, scheme: str, value: str) -> list[Edit]:
        plain = _from_base64(value) if scheme == "basic" else None
        if plain is None or ":" not in plain:
            return self._secret(value)
        # With no password the user is an API key; with one it is only a name, which must not be learned.
        user, _, password = plain.partition(":")
        edits = shifted(self.named(Kind.PASSWORD, password), len(user) + 1)
        edits += self.unmistakable(user) if password else self._secret(user)
        return [Edit(0, len(value), _to_base64(apply(plain, edits)))] if edits else []

    def _leaves(self, leaves: Iterable[Leaf], escaping: Escaping, depth: int) -> list[Edit]:
        edits = []
        for path, start, raw, is_number in leaves:
            if is_number:
                kind = self.names.kind(path)
                if raw != "0" and (
                    self.named(kind, raw) or (path[-1:] == ("number",) and shapes.card_edits(raw))
                ):
                    edits.append(Edit(start, start + len(raw), "0"))
            elif found := self.field(path, escaping.decode(raw), depth + 1):
                edits += shifted(escaping.restore(raw, found), start)
        return edits

    def _lines(self, text: str, depth: int) -> list[Edit]:
        """Prose, in which some lines may be JSON: an event stream, say."""
        edits: list[Edit] = []
        streams: dict[object, list[Leaf]] = {}
        done = 0
        for line in _JSON_LINE.finditer(text):
            if not is_json(line[1]):
                continue
            edits += shifted(self._prose(text[done : line.start(1)], depth), done)
            done = line.end()
            leaves = [leaf._replace(start=leaf.start + line.start(1)) for leaf in json_leaves(line[1])]
            block = tuple(leaf.raw for leaf in leaves if leaf.path and leaf.path[-1].endswith("index"))
            whole = []
            for leaf in leaves:
                if self._is_streamed(leaf):
                    streams.setdefault((block, leaf.path), []).append(leaf)
                else:
                    whole.append(leaf)
            edits += self._leaves(whole, JSON_STRING, depth)
        for pieces in streams.values():
            edits += self._stream(pieces, depth)
        return edits + shifted(self._prose(text[done:], depth), done)

    def _is_streamed(self, leaf: Leaf) -> bool:
        is_delta = "delta" in leaf.path or "candidates" in leaf.path
        return (
            is_delta
            and leaf.path[-1] in _STREAMED
            and not leaf.is_number
            and self.names.kind(leaf.path) in _UNNAMED
        )

    def _stream(self, pieces: list[Leaf], depth: int) -> list[Edit]:
        """Searches the text that the pieces make together, and deals the result back out to them."""
        texts = [JSON_STRING.decode(piece.raw) for piece in pieces]
        joined = "".join(texts)
        found = disjoint(self.text(joined, depth + 1))
        if not found:
            return []
        clean = apply(joined, found)
        ends = moved(accumulate(map(len, texts)), found)
        return [
            Edit(piece.start, piece.start + len(piece.raw), json.dumps(clean[start:end])[1:-1])
            for piece, text, start, end in zip(pieces, texts, [0, *ends[:-1]], ends, strict=True)
            if clean[start:end] != text
        ]

    def _prose(self, text: str, depth: int) -> list[Edit]:
        if not text:
            return []
        if not STRUCTURE.search(text):
            return self.plain(text, depth)
        edits = list(self._pairs(text))
        plain = ANY_ESCAPES.decode(text)
        if plain != text:
            return [*edits, *self.known.edits(text), *ANY_ESCAPES.restore(text, self.text(plain, depth + 1))]
        edits += self.plain(text, depth)
        for match in _URL_PASSWORD.finditer(text):
            edits += shifted(self.named(Kind.PASSWORD, match[1]), match.start(1))
        return edits

    def plain(self, text: str, depth: int = 1) -> list[Edit]:
        """The edits for text that has no structure."""
        edits = self.unmistakable(text) + shapes.card_edits(text)
        if " " in text:
            edits += [Edit(*match.span(1), "XXX") for match in _CVC_IN_TEXT.finditer(text)]
            for match in _SCHEME_IN_TEXT.finditer(text):
                if is_distinctive(match[0].split()[-1]):
                    edits += shifted(self.named(Kind.SECRET, match[0]), match.start())
        for match in _BASE64.finditer(text):
            if (inner := _from_base64(match[0])) and (found := self.text(inner, depth + 1)):
                edits.append(Edit(*match.span(), _to_base64(apply(inner, found))))
        return edits

    def _pairs(self, text: str) -> Iterator[Edit]:
        """Named values amid other text: `?token=x`, `API_KEY=x`, `"cvc": "x"`, `<Password>x`."""
        position = 0
        while name := _NAME_IN_TEXT.search(text, position):
            position = name.end()
            kind = self.names.kind(path_of(name[1]))
            if kind in _UNNAMED or not (value := _VALUE_IN_TEXT.match(text, position)):
                continue
            position = value.end()
            start, raw = value.start(value.lastindex or 0), value[value.lastindex or 0]
            in_query = name[2] == "=" and text[name.start() - 1 : name.start()] in ("?", "&", "#")
            in_element = name[2] == ">" and text.startswith("</", position)
            if in_query:
                yield from shifted(FORM_VALUE.restore(raw, self.named(kind, FORM_VALUE.decode(raw))), start)
            # A bare word may be a sentence or a line of code: "Password: required", `api_key=os.environ`.
            elif value[3] is None or in_element or kind is Kind.CVC or is_distinctive(raw):
                yield from shifted(self.named(kind, raw), start)

    def _by_pattern(self, text: str) -> list[Edit]:
        edits = []
        for pattern in self._patterns:
            group = min(pattern.groups, 1)
            # Only what lies between tokens is searched, so redacting again changes nothing.
            spans = [0, *(edge for match in TOKEN.finditer(text) for edge in match.span()), len(text)]
            for start, end in zip(spans[::2], spans[1::2], strict=True):
                for match in pattern.finditer(text, start, end):
                    if match[group]:
                        edits.append(Edit(*match.span(group), token(match[group])))
        return edits


def _may_be_secret(value: str) -> bool:
    return len(value) >= SHORTEST and not is_object_id(value)


def _from_base64(text: str) -> str | None:
    try:
        return binascii.a2b_base64(text + "==").decode()
    except ValueError:
        return None


def _to_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
