"""An exchange in full, as safe lines of text."""

import hashlib
from collections.abc import Iterator
from urllib.parse import unquote_plus

import msgspec

from retrytrap.formats.forms import is_form_type, multipart_pairs, raw_form_fields
from retrytrap.model.http import MAX_DEPTH, Message, Response
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.report.text import count, safe, safe_lines


def exchange_sections(
    exchange: Exchange, upstream: str, limit: int | None = None
) -> list[tuple[str, list[str]]]:
    """The request, the answer and what the agent saw, each titled. `limit` bounds the characters of a body."""
    request, outcome = exchange.request, exchange.outcome
    sections = [("Request", [safe(f"{request.method} {request.url}"), *_content(request, limit)])]
    if outcome.answer and outcome.delivered and not outcome.shown:
        sections.append((f"{upstream} answered, and the agent saw", _response(outcome.answer, limit)))
    else:
        sections.append((f"{upstream} answered", list(_answered(outcome, limit))))
        sections.append(("The agent saw", _response(outcome.seen, limit) if outcome.seen else ["no answer"]))
    if outcome.problem:
        sections.append((f"Problem ({outcome.problem.kind})", safe_lines(outcome.problem.text)))
    return sections


def _answered(outcome: Outcome, limit: int | None) -> Iterator[str]:
    if outcome.answer:
        yield from _response(outcome.answer, limit)
    else:
        yield "no answer was recorded" if outcome.sent else "nothing: the request was not forwarded"


def _response(response: Response, limit: int | None) -> list[str]:
    lines = [str(response.status), *_content(response, limit)]
    if response.omitted and not response.unread:
        size = count(response.omitted.length, "byte")
        lines += ["", safe(f"[not stored: {size}, SHA-256 {response.omitted.sha256}]")]
    if response.chunks:
        lines.append(f"[streamed in {count(len(response.chunks), 'piece')}]")
    if response.cut:
        lines.append("[the connection broke here]")
    return lines


def _content(message: Message, limit: int | None) -> list[str]:
    lines = [safe(f"{name}: {value}") for name, value in message.headers]
    if message.body:
        text = _body(message)
        lines += ["", *safe_lines(text[:limit])]
        if limit is not None and len(text) > limit:
            lines.append(f"[{count(len(text) - limit, 'more character')}: `retrytrap show` has them]")
    if message.unread:
        lines += ["", safe(f"[the body {message.unread.cause}]")]
    return lines


def _body(message: Message) -> str:
    """The body laid out for reading, with one field to a line where it has fields."""
    content_type = message.header("content-type")
    if content_type.lower().startswith("multipart/") and (
        pairs := multipart_pairs(message.body, content_type)
    ):
        return "\n".join(f"{name}={value_text(value)}" for name, value in pairs)
    try:
        text = message.body.decode()
    except UnicodeDecodeError:
        return value_text(message.body)
    if is_form_type(content_type):
        fields = (name + equals + value for _, name, equals, value in raw_form_fields(text))
        return "\n".join(safe(unquote_plus(field)) for field in fields)
    return _indented(text) if text.lstrip().startswith(("{", "[")) else text


def _indented(text: str) -> str:
    # Indenting takes the square of the depth, so what is nested absurdly stays as it is.
    if "[" * MAX_DEPTH in text:
        return text
    try:
        return msgspec.json.format(text, indent=2)
    except (ValueError, RecursionError):
        return text


def value_text(value: str | bytes) -> str:
    if isinstance(value, str):
        return value
    return f"[binary: {count(len(value), 'byte')}, SHA-256 {hashlib.sha256(value).hexdigest()}]"
