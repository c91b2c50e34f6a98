"""Other tools' recordings, and our text form, told apart by content and read as plain data."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.cassette.foreign import har, mitm_flows, pome, vcr
from retrytrap.cassette.foreign.attachments import AttachmentFolder, Attachments, open_archive
from retrytrap.cassette.foreign.foreign_file import MAX_FOREIGN, ForeignFile, MalformedRecording, SizeBudget
from retrytrap.cassette.foreign.ordering import in_order
from retrytrap.cassette.foreign.unread_bodies import mark_unread_bodies
from retrytrap.cassette.text_form import is_text_cassette, read_text_cassette
from retrytrap.formats.compression import GZIP_MAGIC, Undecodable, decompress
from retrytrap.formats.json import parse_json
from retrytrap.formats.text_files import decode_text, read_bytes
from retrytrap.formats.yaml import parse_yaml
from retrytrap.model.errors import InputError
from retrytrap.model.http import Message, Unread
from retrytrap.model.recording import Exchange, Header, Recording
from retrytrap.redact import Redactor

_COMPRESSED = {GZIP_MAGIC: "gzip", b"\x78\x9c": "deflate"}


class NotARecording(InputError):
    """The file is sound, but in none of the formats that we read."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: is not a recording. Give a retrytrap cassette, a HAR file or its zip, mitmproxy flows, Pome's"
            " events.jsonl, or a cassette of Ruby VCR, vcrpy, go-vcr, php-vcr or exvcr."
        )


def read_foreign(path: Path, redactor: Redactor) -> Recording:
    with _errors_naming(path):
        return _recording(
            _unpacked(read_bytes(path, MAX_FOREIGN), path), path, AttachmentFolder(path), redactor
        )


def read_zip(path: Path, redactor: Redactor) -> Recording:
    with _errors_naming(path), open_archive(path) as archive:
        if (data := archive.har()) is None:
            raise NotARecording(path)
        return _recording(data, path, archive, redactor)


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except MalformedRecording as error:
        cure = error.cure or "Restore the file, or record it again."
        raise InputError(f"{path}: {error}. {cure}") from None


def _recording(data: bytes, path: Path, attachments: Attachments, redactor: Redactor) -> Recording:
    file = _recognised(data, path, attachments)
    del data  # it may be hundreds of megabytes
    if isinstance(file, Recording):
        file.exchanges = [_redacted(exchange, redactor) for exchange in file.exchanges]
        file.notes = [replace(note, text=redactor.text(note.text)) for note in file.notes]
        return file
    exchanges = in_order([_redacted(exchange, redactor) for exchange in _exchanges(file, path)])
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


def _unpacked(data: bytes, path: Path) -> bytes:
    if not (coding := _COMPRESSED.get(data[:2])):
        return data
    try:
        return decompress([data], coding)[0]
    except Undecodable:
        raise InputError(f"{path}: is damaged, or too large to read compressed. Unpack it first.") from None


def _recognised(data: bytes, path: Path, attachments: Attachments) -> ForeignFile | Recording:
    if mitm_flows.is_flows(data):
        return mitm_flows.recognise(data)
    text = decode_text(data, str(path))
    file = pome.recognise(text, str(path))
    if file is None:
        document = _document(text, str(path))
        if is_text_cassette(document):
            return read_text_cassette(document, str(path))
        file = har.recognise(document, attachments) or vcr.recognise(document)
    if file is None:
        raise NotARecording(path)
    return file


def _document(text: str, name: str) -> Any:
    is_json = re.match(r'\s*+(?:\{\s*+["}]|\[\s*+(?:\]|\{\s*+["}]))', text)
    return parse_json(text, name) if is_json else parse_yaml(text, name, foreign=True)


def _exchanges(file: ForeignFile, path: Path) -> Iterator[Exchange]:
    budget = SizeBudget()
    for location, entry in file.entries:
        try:
            if exchange := file.read(entry):
                mark_unread_bodies(exchange)
                budget.spend(sum(len(message.body) for message in _messages(exchange)))
                yield exchange
        except (MalformedRecording, RecursionError) as error:
            reason = (
                error
                if isinstance(error, MalformedRecording)
                else MalformedRecording("it is nested too deeply")
            )
            raise InputError(
                f"{path}: {location} of this {file.format} recording cannot be read: {reason}."
                f" {reason.cure or 'Correct that entry, or record it again.'}"
            ) from None


def _messages(exchange: Exchange) -> Iterator[Message]:
    return filter(None, (exchange.request, exchange.outcome.answer, exchange.outcome.shown))


def _redacted(exchange: Exchange, redactor: Redactor) -> Exchange:
    exchange = redactor.exchange(exchange)
    for message in _messages(exchange):
        if why := message.unread:  # it may quote a name from the file
            message.unread = Unread(redactor.text(why.cause), redactor.text(why.advice))
    return exchange


def _fingerprint(exchanges: Iterable[Exchange]) -> str:
    """The same for every copy of a recording, however it was saved."""
    digest, encoder, packed = hashlib.sha256(), msgspec.msgpack.Encoder(), bytearray()
    for exchange in exchanges:
        encoder.encode_into(exchange, packed)  # `encode` crashes the process when memory runs out
        digest.update(packed)
    return digest.hexdigest()[:32]
