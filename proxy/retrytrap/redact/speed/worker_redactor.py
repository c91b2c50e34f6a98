"""The redactor of a worker: a copy that bounds its memory, and reports what it learns."""

import codecs

from retrytrap.formats.compression import GZIP_MAGIC
from retrytrap.redact.edits import Edit
from retrytrap.redact.redactor import Redactor
from retrytrap.redact.rules.known_secrets import KnownSecrets
from retrytrap.redact.settings import RedactSettings
from retrytrap.redact.speed import windows
from retrytrap.redact.syntax import aws_event_stream


class WorkerRedactor(Redactor):
    def __init__(self, settings: RedactSettings, known: KnownSecrets) -> None:
        known.discoveries = []
        super().__init__(settings, known=known)

    def _body(self, body: bytes, content_type: str) -> tuple[bytes, list[Edit]]:
        whole = super()._body
        if len(body) <= windows.LONGEST_WHOLE or not _can_be_cut(body, content_type):
            return whole(body, content_type)
        edits = windows.edits_of(body, lambda window: whole(window, content_type)[1])
        return windows.spliced(body, edits), edits


def _can_be_cut(body: bytes, content_type: str) -> bool:
    marked = body.startswith((GZIP_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not (marked or "utf-16" in content_type.lower() or aws_event_stream.is_event_stream(body))
