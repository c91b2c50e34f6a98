"""Lines of text for a terminal, a pipe or a file.

rich gives the colours, the terminal's width and the layout of tables. It is never handed a plain string to
print, so recorded text cannot act as markup. It is imported on first use, which most piped output never needs.
"""

import os
import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal, TextIO

from retrytrap.report.content import Tone
from retrytrap.report.text import safe_lines

StyleName = Tone | Literal["strong", ""]
# A table's cell: pieces of safe text, each with its style.
StyledText = Sequence[tuple[str, StyleName]]

_STYLES: dict[StyleName, str] = {
    "fail": "bold red",
    "error": "bold red",
    "inconclusive": "bold yellow",
    "warning": "yellow",
    "pass": "bold green",
    "note": "dim",
    "strong": "bold",
    "": "none",
}
_NARROWEST = 40
_UNBOUNDED = 10**9
COLUMN_GAP = 2


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Screen:
    """Only a terminal gets colour and wrapping. Elsewhere a line stays a line, for grep."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._encoding = getattr(stream, "encoding", None) or "utf-8"
        self._colour = False
        self.columns: int | None = None
        if is_terminal(stream):
            from rich.console import Console

            console = Console(file=stream, force_terminal=True)
            self._colour, self.columns = not console.no_color, console.width

    def paint(self, text: str, style: StyleName) -> str:
        if not self._colour:
            return text
        from rich.style import Style

        return Style.parse(_STYLES[style]).render(text)

    def line(self, text: str = "") -> None:
        """Writes text that is already safe."""
        if not text.isascii():
            text = text.encode(self._encoding, "backslashreplace").decode(self._encoding)
        self._stream.write(f"{text.rstrip(' ')}\n")

    def hang(self, lead: str, text: str, *, style: StyleName = "", wrap: bool = True) -> None:
        """Writes any text after a lead, with a hanging indent, so that none of its lines can pass for ours."""
        lines = safe_lines(text)
        if wrap and self.columns:
            room = max(self.columns - len(lead), _NARROWEST)
            # rich would break or crop a long word, and an id or a URL must stay whole.
            wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
            lines = [wrapped for line in lines for wrapped in wrapper.wrap(line) or [""]]
        self.line(self.paint(lead, style) + lines[0])
        for line in lines[1:]:
            self.line(" " * len(lead) + line)

    def table(self, widths: Sequence[int], rows: Iterable[Sequence[StyledText]]) -> None:
        """Writes a line for each row. The caller chooses widths that fit, since no cell may be wrapped."""
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        table = Table.grid(*(Column(width=width + COLUMN_GAP, no_wrap=True) for width in widths))
        for row in rows:
            table.add_row(*(Text.assemble(*((text, _STYLES[style]) for text, style in cell)) for cell in row))
        console = Console(file=self._stream, width=_UNBOUNDED, height=_UNBOUNDED)
        for line in console.render_lines(table, pad=False):
            self.line(
                "".join(style.render(text) if style and self._colour else text for text, style, _ in line)
            )
