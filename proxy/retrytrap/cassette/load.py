"""Finds and opens recordings, whichever tool wrote them. The format is told by a file's content, and not its name."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.cassette.foreign import har, mitm_flows, pome, vcr
from retrytrap.cassette.foreign.attachments import AttachmentFolder, Attachments, is_zip, open_archive
from retrytrap.cassette.foreign.entries import (
    MAX_FOREIGN,
    ForeignFile,
    MalformedRecording,
    SizeBudget,
    mark_unread_bodies,
)
from retrytrap.cassette.reader import is_cassette, read_cassette, unreadable_file
from retrytrap.cassette.text_form import is_text_cassette, read_text_cassette
from retrytrap.formats.compression import GZIP_MAGIC, Undecodable, decompress
from retrytrap.formats.files import decode_text, read_bytes
from retrytrap.formats.json import parse_json
from retrytrap.formats.yaml import parse_yaml
from retrytrap.model.errors import InputError
from retrytrap.model.http import Message, Unread
from retrytrap.model.recording import Exchange, Header, Recording
from retrytrap.redact import Redactor

_SUFFIXES = {
    ".cassette",
    ".csv",
    ".har",
    ".mitm",
    ".flow",
    ".flows",
    ".jsonl",
    ".json",
    ".yaml",
    ".yml",
    ".zip",
    ".zz",
}

_COMPRESSED = {GZIP_MAGIC: "gzip", b"\x78\x9c": "deflate"}

_TICK = 1e-5  # the least time between two events, in seconds
# Recorders round to the millisecond, so a shorter overlap is no sign of concurrency.
_ROUNDING = 0.002


def load(path: Path, redactor: Redactor, *, salvage: bool = False) -> Recording:
    """Opens a recording. It is redacted as it is read, unless it is a binary cassette, which was stored redacted."""
    if is_cassette(head := _head(path)):
        return read_cassette(path, salvage)
    try:
        if not is_zip(head):
            return _recording(
                _unpacked(read_bytes(path, MAX_FOREIGN)), path, AttachmentFolder(path), redactor
            )
        with open_archive(path) as archive:
            if (data := archive.har()) is None:
                raise NotARecording(path)
            return _recording(data, path, archive, redactor)
    except MalformedRecording as error:
        cure = error.cure or "Restore the file, or record it again."
        raise InputError(f"{path}: {error}. {cure}") from None


def check_replayable(recording: Recording) -> None:
    if recording.foreign == pome.FORMAT:
        raise InputError(
            f"{recording.path}: Pome's events hold no queries, so they cannot be replayed."
            " Audit the file, or run the Pome task with `retrytrap run`."
        )


def find_recordings(paths: Iterable[Path]) -> list[Path]:
    """The files that are named, and the recordings within the folders that are named, each once."""
    found: dict[str, Path] = {}
    for path in paths:
        files = list(_within(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(
                f"{path}: this folder holds no recordings. Name a cassette, or a folder of them."
            )
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _within(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _SUFFIXES and path.is_file())


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise unreadable_file(path, error) from None


class NotARecording(InputError):
    """The file is sound, but in none of the formats that we read."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: is not a recording. Give a retrytrap cassette, a HAR file or its zip, mitmproxy flows, Pome's"
            " events.jsonl, or a cassette of Ruby VCR, vcrpy, go-vcr, php-vcr or exvcr. `audit` also takes Stripe's"
            " objects as JSON, and its Dashboard's exports as CSV."
        )


def _recording(data: bytes, path: Path, attachments: Attachments, redactor: Redactor) -> Recording:
    file = _recognised(data, path, attachments)
    del data  # it may be hundreds of megabytes
    if isinstance(file, Recording):
        file.exchanges = [_redacted(exchange, redactor) for exchange in file.exchanges]
        file.notes = [replace(note, text=redactor.text(note.text)) for note in file.notes]
        return file
    exchanges = _in_order([_redacted(exchange, redactor) for exchange in _exchanges(file)])
    name = _fingerprint(exchanges)
    header = file.header or Header(
        id=name,
        world=name if file.simulated else "live",
        upstream="twin" if file.simulated else "live",
        created=exchanges[0].started if exchanges else 0.0,
    )
    return Recording(
        path=str(path),
        header=header,
        exchanges=exchanges,
        sealed=file.whole,
        foreign=file.format,
        body_files=sorted(attachments.used),
    )


def _unpacked(data: bytes) -> bytes:
    if not (coding := _COMPRESSED.get(data[:2])):
        return data
    try:
        return decompress([data], coding)[0]
    except Undecodable:
        raise MalformedRecording("is damaged, or too large to read compressed", "Unpack it first.") from None


def _recognised(data: bytes, path: Path, attachments: Attachments) -> ForeignFile | Recording:
    if mitm_flows.is_flows(data):
        return mitm_flows.recognise(data)
    text = decode_text(data, str(path))
    if file := pome.recognise(text, str(path)):
        return file
    if path.suffix.lower() == ".csv":
        raise NotARecording(path)
    document = _document(text, str(path))
    if is_text_cassette(document):
        return read_text_cassette(document, str(path))
    if file := har.recognise(document, attachments) or vcr.recognise(document):
        return file
    raise NotARecording(path)


def _document(text: str, name: str) -> Any:
    is_json = re.match(r'\s*+(?:\{\s*+["}]|\[\s*+(?:\]|\{\s*+["}]))', text)
    return parse_json(text, name) if is_json else parse_yaml(text, name, foreign=True)


def _exchanges(file: ForeignFile) -> Iterator[Exchange]:
    budget = SizeBudget()
    for location, entry in file.entries:
        try:
            if exchange := file.read(entry):
                mark_unread_bodies(exchange)
                budget.spend(sum(len(message.body) for message in _messages(exchange)))
                yield exchange
        except (MalformedRecording, RecursionError) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise MalformedRecording(
                f"{location} of this {file.format} recording cannot be read: {reason}",
                getattr(error, "cure", "") or "Correct that entry, or record it again.",
            ) from None


def _messages(exchange: Exchange) -> Iterator[Message]:
    return filter(None, (exchange.request, exchange.outcome.answer, exchange.outcome.shown))


def _redacted(exchange: Exchange, redactor: Redactor) -> Exchange:
    exchange = redactor.exchange(exchange)
    for message in _messages(exchange):
        if why := message.unread:  # the reason may quote a name from the file
            message.unread = Unread(redactor.text(why.cause), redactor.text(why.advice))
    return exchange


def _fingerprint(exchanges: Iterable[Exchange]) -> str:
    """An id that is the same for every copy of a recording, however it was saved."""
    digest, encoder, packed = hashlib.sha256(), msgspec.msgpack.Encoder(), bytearray()
    for exchange in exchanges:
        encoder.encode_into(exchange, packed)  # `encode` crashes the process when memory runs out
        digest.update(packed)
    return digest.hexdigest()[:32]


def _in_order(exchanges: list[Exchange]) -> list[Exchange]:
    """Numbers the exchanges and gives them strictly rising times, though the recorder's clock is coarse or absent.

    A recording that has durations is sorted by start. Any other keeps the order of its file.
    """
    if all(exchange.started for exchange in exchanges) and any(map(_seconds, exchanges)):
        exchanges = sorted(exchanges, key=lambda exchange: exchange.started)
    starts = [exchange.started for exchange in exchanges]
    clock = next(filter(None, starts), 0.0) - 2 * _TICK
    for index, exchange in enumerate(exchanges):
        seconds, outcome = _seconds(exchange), exchange.outcome
        if index + 1 < len(starts):
            gap = max(0.0, starts[index + 1] - exchange.started)
            if not gap or seconds < gap + _ROUNDING:
                seconds = min(seconds, gap - _TICK)
        exchange.seq = index + 1
        exchange.started = clock = max(exchange.started, clock + 2 * _TICK)
        outcome.ended = clock + max(seconds, _TICK)
        if outcome.answer:
            outcome.answered = max(outcome.answered or 0.0, outcome.ended)
    return exchanges


def _seconds(exchange: Exchange) -> float:
    return (exchange.outcome.ended or exchange.started) - exchange.started
