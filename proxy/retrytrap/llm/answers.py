"""Fits a recorded answer to the conversation that is now asking."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from retrytrap.formats.json import objects_of, parsed
from retrytrap.formats.sse import documents_of, with_documents
from retrytrap.llm.conversation import Conversation, json_text
from retrytrap.llm.dialects import read_answer, write_answer
from retrytrap.llm.matching import UUID, WORD_END, WORD_START
from retrytrap.llm.vendors import new_id
from retrytrap.model.http import Request, Response

_IDS = ("id", "call_id", "item_id", "responseId")
_IDS_ELSEWHERE = ("toolCallId", "toolUseId")  # in formats that we do not read
_ARGUMENTS = ("input", "args")
# A stream sends these fields in pieces, which may split an id.
_PIECES = ("content", "text", "delta", "arguments", "partial_json", "thinking")

# A value in a document: what holds it, its name there, and the names that lead to it.
_Leaf = tuple[Any, Any, tuple[Any, ...]]


class FreshIds(dict[str, str]):
    """Maps each id in one recorded answer to a new one, as a real model would give."""

    def __missing__(self, old: str) -> str:
        prefix = re.match(r"[A-Za-z]+[_-]", old)
        # Mistral refuses an id whose length differs from that of its own.
        self[old] = new_id(prefix[0]) if prefix else new_id("", max(len(old), 9))
        return self[old]


def fitted(
    answer: Response,
    recorded: Conversation,
    asked: Conversation,
    request: Request,
    renaming: Mapping[str, str],
    fresh: FreshIds | None = None,
) -> Response:
    """The answer with its ids renamed. The rest, such as reasoning, is kept unless another format is asked for."""
    renaming = {old: new for old, new in renaming.items() if old != new}
    if answer.status == 200 and (recorded.dialect, recorded.streamed) != (asked.dialect, asked.streamed):
        return write_answer(read_answer(recorded.dialect, renamed(answer, renaming)), asked, request)
    return _edited(answer, renaming, fresh, _IDS if asked.dialect else _IDS_ELSEWHERE)


def renamed(answer: Response, renaming: Mapping[str, str]) -> Response:
    return _edited(answer, renaming, None, ())


def made_up_uuids(arguments: Any, given: str) -> dict[str, str]:
    """A new UUID for each that is not in the `given` text, since the model would not make up the same one twice."""
    return {each: str(uuid.uuid4()) for each in re.findall(UUID, json_text(arguments)) if each not in given}


def _edited(
    answer: Response, renaming: Mapping[str, str], fresh: FreshIds | None, id_names: tuple[str, ...]
) -> Response:
    if not renaming and fresh is None:
        return answer
    sources = documents_of(answer)
    documents = list(map(parsed, sources))
    # Without SSE, Gemini's stream is one list.
    events = documents[0] if documents and isinstance(documents[0], list) else documents
    # A model that writes Markdown may escape the underscores in an id.
    renaming = {old.replace("_", "\\_"): new for old, new in renaming.items()} | dict(renaming)
    rename = renamer(renaming)
    pieces: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for event in objects_of(events):
        stream = [event.get(name) for name in ("type", "index", "output_index")]
        for holder, name, path in _leaves(event):
            value = holder[name]
            if type(value) is int and renaming.get(str(value), "").isdigit():
                holder[name] = int(renaming[str(value)])
            elif not isinstance(value, str) or not value:
                continue
            elif fresh is not None and name in id_names and not any(each in _ARGUMENTS for each in path):
                holder[name] = fresh[value]
            elif name in _PIECES:
                pieces[repr((stream, path))].append((holder, name))
            else:
                [holder[name]] = rename([value])
    for leaves in pieces.values():
        texts = rename([holder[name] for holder, name in leaves])
        for (holder, name), text in zip(leaves, texts, strict=True):
            holder[name] = text
    edits = [
        None if document == parsed(source) else msgspec.json.encode(document)
        for source, document in zip(sources, documents, strict=True)
    ]
    return with_documents(answer, edits)


def _leaves(document: Any) -> Iterator[_Leaf]:
    pending: list[tuple[Any, tuple[Any, ...]]] = [(document, ())]
    for holder, path in pending:
        for name, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, dict | list):
                pending.append((value, (*path, name)))
            else:
                yield holder, name, (*path, name)


def renamer(renaming: Mapping[str, str]) -> Callable[[list[str]], list[str]]:
    """Renames within the pieces of one text. A new name goes whole into the piece in which the old one began."""
    names = "|".join(map(re.escape, sorted(renaming, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(f"{WORD_START}(?:{names}){WORD_END}")

    def rename(pieces: list[str]) -> list[str]:
        matches = list(pattern.finditer(whole := "".join(pieces)))
        if not matches:
            return pieces
        letters = list(whole)
        for match in matches:
            letters[match.start() : match.end()] = [renaming[match[0]], *[""] * (len(match[0]) - 1)]
        renamed, at = [], 0
        for piece in pieces:
            renamed.append("".join(letters[at : at + len(piece)]))
            at += len(piece)
        return renamed

    return rename
