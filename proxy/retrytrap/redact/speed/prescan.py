"""Learns the secrets that long JSON names, in a tenth of the time that it takes to redact it.

The agent gets a long answer before it is redacted, and may send a token from it straight back under another name.
"""

import re
from collections.abc import Iterator
from functools import cache

from retrytrap.redact.redactor import Redactor
from retrytrap.redact.rules.field_names import path_of
from retrytrap.redact.rules.known_secrets import MOST_LEARNED

_NAME = re.compile(rb'"([A-Za-z][\w.-]{1,60}+)"\s*+:\s*+"')
_WINDOW, _LONGEST = 2**18, 4096
_VALUES_A_STEP = 100


def prescan(redactor: Redactor, body: bytes) -> Iterator[None]:
    """Yields every few milliseconds, for the caller to do other work."""
    # Here a name is seen without those around it, which could excuse it.
    excused = {step for name in redactor.settings.keep for step in path_of(name)}
    left = MOST_LEARNED

    @cache
    def pair(name: bytes) -> re.Pattern[bytes] | None:
        path = path_of(name.decode())
        if not excused.isdisjoint(path) or redactor.scanner.names.is_ordinary(path):
            return None
        return re.compile(rb'"%s"\s*+:\s*+"([^"\\]{8,%d})"' % (re.escape(name), _LONGEST))

    for start in range(0, len(body), _WINDOW):
        window = body[start : start + _WINDOW + _LONGEST]
        names = set(_NAME.findall(window)) - ({b"token"} if b'"logprob' in window else set())
        for name in names:
            for value in pattern.findall(window)[:left] if (pattern := pair(name)) else ():
                redactor.scanner.field(path_of(name.decode()), value.decode(errors="replace"))
                if (left := left - 1) % _VALUES_A_STEP == 0:
                    yield
        yield
