"""Text files as people really save them, and YAML and JSON as plain, bounded data.

YAML is built here from the parser's events. No constructor ever runs, and the bounds on depth
and aliases hold while reading rather than after it.
"""

import base64
import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from retrytrap.errors import InputError
from retrytrap.model import MAX_DEPTH

# How many values and characters aliases may add to a document, beyond ten times its own size.
ALIAS_ALLOWANCE = 1_000_000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STANDARD_TAG = "tag:yaml.org,2002:"
_DATA_TAGS = {"", "str", "int", "float", "bool", "null", "map", "seq", "timestamp"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# What YAML 1.1 and 1.2 agree on. The rest stays text: `no`, `01234`, `12:30`, `2024-06-20`, `12e345`.
_NUMBER = re.compile(r"[-+]?(?:(0|[1-9][0-9]{0,99})|(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+][0-9]+)?)")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size. A file is not asked for more than it has, since that much would be allocated.
            size = path.stat().st_size
            if size <= limit and len(data := file.read(size + 1 if path.is_file() else limit + 1)) <= limit:
                return data
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    raise InputError(f"{path}: is larger than the limit of {limit / 2**20:g} MiB. Split it or trim it.")


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_bytes(path, limit), str(path))


def encoding_of(data: bytes) -> str:
    """The Unicode encoding of a text file that begins with these bytes."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows by the zero half of each ASCII character.
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8-sig"


def decode_text(data: bytes, name: str) -> str:
    """A file's text, with no byte order mark and with every line ending as a line feed."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        expected = encoding.removesuffix("-sig").upper()
        raise InputError(f"{name}:{line}: is not {expected} text. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            # Slower, but it knows the line, and takes the NaN and lone surrogates that some tools write.
            return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{name}:{error.lineno + first_line - 1}"
        raise InputError(f"{place}: is not valid JSON: {error.msg} (column {error.colno}).") from None
    except RecursionError:
        raise InputError(f"{name}: is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    except ValueError:
        raise InputError(f"{name}: holds a number too long to read. Put it in quotes.") from None


def parse_yaml(text: str, name: str, *, foreign: bool = False) -> Any:
    """One YAML document as dicts with text keys, lists, text, numbers, booleans and None.

    In a `foreign` one, written by a program, a repeated key keeps its last value, `!!binary`
    gives bytes, and a language's own tags are ignored.
    """
    from ruamel.yaml.error import YAMLError

    builder = _Builder(foreign, alias_budget=ALIAS_ALLOWANCE + 10 * len(text))
    try:
        for event in _events(text):
            try:
                builder.take(event)
            except _Refused as error:
                raise InputError(f"{name}:{event.start_mark.line + 1}: {error}") from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        # The parser raises the last three for an impossible escape or %YAML version.
        raise InputError(_syntax_message(error, text, name)) from None
    return builder.document


def line_of(text: str, path: Sequence[str | int]) -> int:
    """The line of the value at `path` in a valid document, or of the nearest one that holds it."""
    wanted = [str(step) for step in path]
    line, matched = 1, 0
    here: list[str | int | None] = []  # in each open container: an index, a key, or None before a key
    for event in _events(text):
        kind = type(event).__name__
        if kind in ("MappingEndEvent", "SequenceEndEvent"):
            here.pop()
        elif kind in ("ScalarEvent", "AliasEvent", "MappingStartEvent", "SequenceStartEvent"):
            is_key = bool(here) and here[-1] is None
            if is_key:
                here[-1] = getattr(event, "value", "")
            if len(here) > matched and [str(step) for step in here] == wanted[: len(here)]:
                line, matched = event.start_mark.line + 1, len(here)
            if kind.endswith("StartEvent"):
                here.append(None if kind == "MappingStartEvent" else 0)
            if is_key or kind.endswith("StartEvent"):
                continue
        if here:
            here[-1] = here[-1] + 1 if isinstance(here[-1], int) else None
    return line


def _events(text: str) -> Iterator[Any]:
    from ruamel.yaml import YAML

    yield from YAML(typ="safe").parse(text)


def _syntax_message(error: Exception, text: str, name: str) -> str:
    """The parser's own message quotes the line, which may hold a secret."""
    if mark := getattr(error, "problem_mark", None):
        problem = str(getattr(error, "problem", "")).split(", but ")[0]
        start = getattr(error, "context_mark", None)
        within = f", in what begins on line {start.line + 1}" if start and start.line < mark.line else ""
        cure = "Indent with spaces, and put text that holds punctuation in quotes."
        if text.lstrip().startswith("```"):
            cure = "Remove the ``` lines around it."
        elif spaced := re.search(r"(?m)^(?:[ -]*[\w-]+:|[ -]*)\u00a0", text):
            line = text.count("\n", 0, spaced.end()) + 1
            cure = f"Line {line} has a no-break space: type a plain one."
        return (
            f"{name}:{mark.line + 1}: is not valid YAML: {problem} (column {mark.column + 1}){within}. {cure}"
        )
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text):
        line = text.count("\n", 0, control.start()) + 1
        return f"{name}:{line}: holds the control character U+{ord(control[0]):04X}. Remove it."
    return f"{name}: is not valid YAML. Check its escapes and its %YAML line."


class _Refused(Exception):
    pass


@dataclass(slots=True)
class _Node:
    value: Any
    anchor: str | None = None
    size: int = 1  # values and characters, with aliases expanded
    height: int = 0
    key: str | None = None  # in a mapping: the key that awaits its value


class _Builder:
    def __init__(self, foreign: bool, alias_budget: int) -> None:
        self.document: Any = None
        self._foreign = foreign
        self._alias_budget = alias_budget
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}

    def take(self, event: Any) -> None:
        match type(event).__name__:
            case "ScalarEvent":
                self._add(_Node(self._scalar(event), event.anchor, size=1 + len(event.value)))
            case "MappingStartEvent":
                self._begin({}, event)
            case "SequenceStartEvent":
                self._begin([], event)
            case "MappingEndEvent" | "SequenceEndEvent":
                self._add(_merged(self._open.pop()))
            case "AliasEvent":
                self._add(self._alias(event.anchor))

    def _begin(self, container: Any, event: Any) -> None:
        self._tag(event)
        self._check_depth(1)
        self._open.append(_Node(container, event.anchor, height=1))

    def _check_depth(self, height: int) -> None:
        if len(self._open) + height > MAX_DEPTH:
            raise _Refused(f"is nested more than {MAX_DEPTH} deep. Flatten it.")

    def _tag(self, event: Any) -> str:
        tag = str(event.tag or "").removeprefix(_STANDARD_TAG).lstrip("!")
        if tag not in _DATA_TAGS and not self._foreign:
            raise _Refused(f"the tag !{tag[:60]} is not allowed. Remove it, or put the value in quotes.")
        return tag

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, self._tag(event)
        if tag == "binary":
            try:
                data = base64.b64decode(text)
            except ValueError:
                raise _Refused("this binary value is not base64. Restore it from the original.") from None
            return data.decode(errors="replace") if self._wants_key() else data
        if self._wants_key() or (tag not in ("int", "float", "bool", "null") and (event.style or event.tag)):
            return text
        if len(text) < 6 and text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if number := _NUMBER.fullmatch(text):
            return int(text) if number[1] else float(text)
        return text

    def _alias(self, anchor: str) -> _Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise _Refused(
                "this alias has no finished anchor before it. Put text that begins with * in quotes."
            )
        self._check_depth(node.height)
        self._alias_budget -= node.size
        if self._alias_budget < 0:
            raise _Refused("aliases make this document too large. Use fewer of them.")
        return node

    def _wants_key(self) -> bool:
        return bool(self._open) and self._open[-1].key is None and isinstance(self._open[-1].value, dict)

    def _add(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        if not self._open:
            if node.value is not None:
                if self.document is not None:
                    raise _Refused("a second document ends here. Remove the --- line, or split the file.")
                self.document = node.value
            return
        parent = self._open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is not None:
            parent.value[parent.key] = node.value
            parent.key = None
        elif node.height:
            raise _Refused("a key must be plain text. Put text that begins with { or [ in quotes.")
        else:
            parent.key = str(node.value)
            if parent.key in parent.value and not self._foreign:
                raise _Refused(f"the key {parent.key[:60]!r} is given twice. Keep one.")


def _merged(node: _Node) -> _Node:
    """Applies a mapping's `<<` key."""
    if isinstance(node.value, dict) and "<<" in node.value:
        given = node.value["<<"]
        bases = given if isinstance(given, list) else [given]
        if all(isinstance(base, dict) for base in bases):
            del node.value["<<"]
            node.value = {
                key: value for base in [*reversed(bases), node.value] for key, value in base.items()
            }
    return node
