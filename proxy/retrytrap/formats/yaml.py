"""YAML as plain, bounded data.

YAML is built here from the parser's events. No constructor ever runs, and the bounds on depth
and aliases hold while reading rather than after it.
"""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from retrytrap.model.errors import InputError
from retrytrap.model.http import MAX_DEPTH

# How many values and characters aliases may add to a document, beyond ten times its own size.
ALIAS_BUDGET = 1_000_000

_STANDARD_TAG = "tag:yaml.org,2002:"
_DATA_TAGS = {"", "str", "int", "float", "bool", "null", "map", "seq", "timestamp"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# What YAML 1.1 and 1.2 agree on. The rest stays text: `no`, `01234`, `12:30`, `2024-06-20`, `12e345`.
_NUMBER = re.compile(r"[-+]?(?:(0|[1-9][0-9]{0,99})|(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+][0-9]+)?)")


def parse_yaml(text: str, name: str, *, foreign: bool = False) -> Any:
    """One YAML document as dicts with text keys, lists, text, numbers, booleans and None.

    In a `foreign` one, written by a program, a repeated key keeps its last value, `!!binary`
    gives bytes, and a language's own tags are ignored.
    """
    from ruamel.yaml.error import YAMLError

    builder = _DocumentBuilder(foreign, alias_budget=ALIAS_BUDGET + 10 * len(text))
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
    """Words a syntax error afresh, because the parser's message quotes the line, which may hold a secret."""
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


class _DocumentBuilder:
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
