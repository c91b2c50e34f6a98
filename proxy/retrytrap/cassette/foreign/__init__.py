"""Other tools' recordings, and our text form, told apart by content and read as plain data."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from retrytrap.cassette.foreign import flows, har, pome, vcr
from retrytrap.cassette.foreign.attachments import Attachments, Folder, open_archive
from retrytrap.cassette.foreign.fields import MAX_FOREIGN, Allowance, Malformed, Source
from retrytrap.cassette.foreign.losses import account_for
from retrytrap.cassette.foreign.timeline import in_order
from retrytrap.cassette.text import is_text_cassette, read_text_cassette
from retrytrap.formats.compression import Undecodable, decompress
from retrytrap.formats.json import parse_json
from retrytrap.formats.text_files import decode_text, read_bytes
from retrytrap.formats.yaml import parse_yaml
from retrytrap.model.errors import InputError
from retrytrap.model.http import Message, Unread
from retrytrap.model.recording import Exchange, Header, Recording
from retrytrap.redact import Redactor

_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x78\x9c": "deflate"}


class NotARecording(InputError):
    """The file is sound, but in none of the formats that we read."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: is not a recording. Give a retrytrap cassette, a HAR file or its zip, mitmproxy flows, Pome's"
            " events.jsonl, or a cassette of Ruby VCR, vcrpy, go-vcr, php-vcr or exvcr."
        )


def read_foreign(path: Path, redactor: Redactor) -> Recording:
    with _naming(path):
        return _recording(_unpacked(read_bytes(path, MAX_FOREIGN), path), path, Folder(path), redactor)


def read_zip(path: Path, redactor: Redactor) -> Recording:
    with _naming(path), open_archive(path) as archive:
        if (data := archive.har()) is None:
            raise NotARecording(path)
        return _recording(data, path, archive, redactor)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        cure = error.cure or "Restore the file, or record it again."
        raise InputError(f"{path}: {error}. {cure}") from None


def _recording(data: bytes, path: Path, attachments: Attachments, redactor: Redactor) -> Recording:
    source = _source(data, path, attachments)
    del data  # it may be hundreds of megabytes
    if isinstance(source, Recording):
        source.exchanges = [_redacted(exchange, redactor) for exchange in source.exchanges]
        source.notes = [replace(note, text=redactor.text(note.text)) for note in source.notes]
        return source
    exchanges = in_order([_redacted(exchange, redactor) for exchange in _exchanges(source, path)])
    name = _fingerprint(exchanges)
    header = source.header or Header(
        id=name,
        world=name if source.simulated else "live",
        upstream="twin" if source.simulated else "live",
        created=exchanges[0].started if exchanges else 0.0,
    )
    return Recording(
        path=str(path),
        header=header,
        exchanges=exchanges,
        sealed=source.whole,
        foreign=source.format,
        attached=sorted(attachments.used),
    )


def _unpacked(data: bytes, path: Path) -> bytes:
    if not (coding := _COMPRESSED.get(data[:2])):
        return data
    try:
        return decompress([data], coding)[0]
    except Undecodable:
        raise InputError(f"{path}: is damaged, or too large to read compressed. Unpack it first.") from None


def _source(data: bytes, path: Path, attachments: Attachments) -> Source | Recording:
    if flows.is_flows(data):
        return flows.source(data)
    text = decode_text(data, str(path))
    source = pome.source(text, str(path))
    if source is None:
        document = _document(text, str(path))
        if is_text_cassette(document):
            return read_text_cassette(document, str(path))
        source = har.source(document, attachments) or vcr.source(document)
    if source is None:
        raise NotARecording(path)
    return source


def _document(text: str, name: str) -> Any:
    is_json = re.match(r'\s*+(?:\{\s*+["}]|\[\s*+(?:\]|\{\s*+["}]))', text)
    return parse_json(text, name) if is_json else parse_yaml(text, name, foreign=True)


def _exchanges(source: Source, path: Path) -> Iterator[Exchange]:
    allowance = Allowance()
    for place, entry in source.entries:
        try:
            if exchange := source.read(entry):
                account_for(exchange)
                allowance.spend(sum(len(message.body) for message in _messages(exchange)))
                yield exchange
        except (Malformed, RecursionError) as error:
            reason = error if isinstance(error, Malformed) else Malformed("it is nested too deep")
            raise InputError(
                f"{path}: {place} of this {source.format} recording cannot be read: {reason}."
                f" {reason.cure or 'Mend it, or record it again.'}"
            ) from None


def _messages(exchange: Exchange) -> Iterator[Message]:
    return filter(None, (exchange.request, exchange.outcome.answer, exchange.outcome.shown))


def _redacted(exchange: Exchange, redactor: Redactor) -> Exchange:
    exchange = redactor.exchange(exchange)
    for message in _messages(exchange):
        if why := message.unread:  # it may quote a name from the file
            message.unread = Unread(redactor.text(why.cause), redactor.text(why.cure))
    return exchange


def _fingerprint(exchanges: Iterable[Exchange]) -> str:
    """The same for every copy of a recording, however it was saved."""
    digest, encoder, packed = hashlib.sha256(), msgspec.msgpack.Encoder(), bytearray()
    for exchange in exchanges:
        encoder.encode_into(exchange, packed)  # `encode` crashes the process when memory runs out
        digest.update(packed)
    return digest.hexdigest()[:32]
