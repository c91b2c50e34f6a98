"""A terminal's colour codes, which may stand beside a secret, inside it, or between it and its name."""

import re
from bisect import bisect_left, bisect_right

from retrytrap.redact.edits import Edit

ESCAPE = "\x1b"

REAL = re.compile(r"\x1b(?:\[[0-?]{0,64}[@-~]|[()][A-Z0-9])")
# As a program's source, a repr or a log spells them. Some logs drop the escape and keep the rest.
_SPELLED_ESCAPE = r"(?:\\{1,8}(?:x1[bB]|u001[bB]|u\{1[bB]\}|0?33|e)|\^\[|#033)"
SPELLED = re.compile(rf"{_SPELLED_ESCAPE}(?:\[[0-9;:]{{0,64}}[mK]|\(B)|\[[0-9][0-9;]{{0,64}}m")
_ENDING = re.compile(r"\[[0-9;:]{0,64}[mK]")


def has_spelled(text: str) -> bool:
    return _ENDING.search(text) is not None and SPELLED.search(text) is not None


class Uncoloured:
    def __init__(self, text: str, codes: re.Pattern[str]) -> None:
        self.text = codes.sub("", text)
        # A code may also be all that separates two words. Here positions stay as they were.
        self.spaced = codes.sub(lambda code: " " * len(code[0]), text)
        self._positions: list[int] = []  # of each code, in `self.text`
        self._removed = [0]
        for code in codes.finditer(text):
            self._positions.append(code.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(code[0]))

    def restore(self, edits: list[Edit]) -> list[Edit]:
        """Edits to `self.text`, as edits to the coloured text. Codes within a secret go with it."""
        restored = []
        for start, end, placeholder in edits:
            first, last = bisect_right(self._positions, start), bisect_left(self._positions, end)
            restored.append(Edit(start + self._removed[first], end + self._removed[last], placeholder))
        return restored
