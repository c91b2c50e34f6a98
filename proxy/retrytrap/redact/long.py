"""The redactor of a worker: a copy that bounds its memory, and reports what it learns."""

import codecs
import re
from functools import cache

from retrytrap.codings import GZIP_MAGIC
from retrytrap.model import Response
from retrytrap.redact import eventstream, windows
from retrytrap.redact.edits import Edit
from retrytrap.redact.known import MOST_LEARNED, Known
from retrytrap.redact.names import path_of
from retrytrap.redact.redactor import Redactor
from retrytrap.redact.settings import RedactSettings

_NAME = re.compile(rb'"([A-Za-z][\w.-]{1,60}+)"\s*+:\s*+"')
_SLICE = 2**20


class LongRedactor(Redactor):
    def __init__(self, settings: RedactSettings, known: Known) -> None:
        known.news = []
        super().__init__(settings, known=known)

    def skim(self, response: Response) -> None:
        """Learns the secrets that JSON names, in a small part of the time that it takes to redact it."""
        body, left = response.body, MOST_LEARNED
        # Here a name is seen without those around it, which could excuse it.
        excused = {step for name in self.settings.keep for step in path_of(name)}
        excused |= {"token"} if b'"logprobs"' in body else set()

        @cache
        def pair(name: bytes) -> re.Pattern[bytes] | None:
            path = path_of(name.decode())
            is_secret = excused.isdisjoint(path) and not self._scanner.names.is_ordinary(path)
            return re.compile(rb'"%s"\s*+:\s*+"([^"\\]{8,4096})"' % re.escape(name)) if is_secret else None

        for start in range(0, len(body), _SLICE):
            part = body[start : start + _SLICE + 8192]
            for name in set(_NAME.findall(part)):
                for value in pattern.findall(part)[:left] if (pattern := pair(name)) else ():
                    self._scanner.field(path_of(name.decode()), value.decode(errors="replace"))
                    left -= 1

    def _body(self, body: bytes, content_type: str) -> tuple[bytes, list[Edit]]:
        whole = super()._body
        if len(body) <= windows.LONGEST_WHOLE or not _can_be_cut(body, content_type):
            return whole(body, content_type)
        edits = windows.edits_of(body, lambda window: whole(window, content_type)[1])
        return windows.spliced(body, edits), edits


def _can_be_cut(body: bytes, content_type: str) -> bool:
    marked = body.startswith((GZIP_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not (marked or "utf-16" in content_type.lower() or eventstream.is_event_stream(body))
