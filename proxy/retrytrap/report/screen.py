"""Lines of text for a terminal, a pipe or a file."""

import os
import textwrap
from typing import TextIO

from retrytrap.report.text import safe_lines

_STYLES = {
    "fail": "1;31",
    "error": "1;31",
    "inconclusive": "1;33",
    "warning": "33",
    "pass": "1;32",
    "note": "2",
    "strong": "1",
}
_NARROWEST = 40


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Screen:
    """Only a terminal gets colour and wrapping. Elsewhere a line stays a line, for grep."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._encoding = getattr(stream, "encoding", None) or "utf-8"
        self._colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
        self.columns = _columns(stream) if is_terminal(stream) else None

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour and style else text

    def line(self, text: str = "") -> None:
        """Writes text that is already safe."""
        if not text.isascii():
            text = text.encode(self._encoding, "backslashreplace").decode(self._encoding)
        self._stream.write(f"{text.rstrip(' ')}\n")

    def hang(self, lead: str, text: str, *, style: str = "", wrap: bool = True) -> None:
        """Writes any text after a lead. Its further lines are indented, so that none can pass for ours."""
        lines = safe_lines(text)
        if wrap and self.columns:
            room = max(self.columns - len(lead), _NARROWEST)
            wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
            lines = [part for line in lines for part in wrapper.wrap(line) or [""]]
        self.line(self.paint(lead, style) + lines[0])
        for line in lines[1:]:
            self.line(" " * len(lead) + line)


def _columns(stream: TextIO) -> int | None:
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except OSError:
        return None
