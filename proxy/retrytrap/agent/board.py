"""The folder through which retrytrap and the shims share the run's clock, and what the agent waits for and touches.

Files are used because a shim must read the time in a microsecond, and without asking. Numbers are 64-bit floats.

    clock      we write: the seconds by which the run began early, those skipped since, a question, and whose turn it is
    skips      we append a pair for each change of the clock: its real time, and how far ahead the clock then was
    PID.waits  a shim writes a row for each timed wait: its thread, when it ends, and the last question that it answered
    told       shims append lines that end in NUL: `own-clock` and a name, or a use of a file, as in `FileUse`

A wait answers a question once it has looked for its input again and found none. A wait for a turn has, in place of its
end, a ticket: the real time at which it began, negated.
"""

import array
import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

# A file's time comes from a clock that is up to one tick of the kernel behind.
_TICK_SECONDS = 0.01


class TimedWait(NamedTuple):
    thread: int
    end: float
    answered: float


class FileUse(NamedTuple):
    """The first use of each kind that a process made of a file outside the state folder."""

    how: str  # read, write, update (opened for both) or look (at whether it exists)
    changed: int  # as the file was before: when it was changed, in nanoseconds, or 0 if there was none
    size: int
    path: str


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = array.array("d", [0, 0, 0, 0])
        self._skipped_before = 0.0
        (folder / "clock").write_bytes(self._numbers)
        self.begin(0)

    def begin(self, shift: float) -> None:
        """Begins a run. A process may outlast several, and its monotonic clock must not go back."""
        self._skipped_before = self._numbers[1]
        self._set(0, shift - self._skipped_before)
        (self.folder / "told").write_bytes(b"")
        self.show_skipped(0)

    def environment(self, *, moves_clock: bool, lockstep: bool) -> dict[str, str]:
        folder = str(self.folder)
        return {
            "RETRYTRAP_BOARD": folder,
            "RETRYTRAP_CLOCK": folder if moves_clock else "",
            "RETRYTRAP_LOCKSTEP": "1" if lockstep else "",
        }

    def show_skipped(self, seconds: float) -> None:
        seconds += self._skipped_before
        with (self.folder / "skips").open("ab") as file:
            file.write(array.array("d", [time.time() - _TICK_SECONDS, self._numbers[0] + seconds]))
        self._set(1, seconds)

    def ask(self) -> float:
        """Puts a new question to every wait, and returns it."""
        self._set(2, self._numbers[2] + 1)
        return self._numbers[2]

    def give_turn(self, ticket: float) -> None:
        self._set(3, ticket)

    def waits_of(self, pid: int) -> list[TimedWait] | None:
        """None if the process has no shim."""
        with contextlib.suppress(OSError):
            numbers = array.array("d", (self.folder / f"{pid}.waits").read_bytes())
            rows = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=False)  # it may be half made
            return [TimedWait(int(thread), end, answered) for thread, end, answered in rows if thread]
        return None

    def own_clocks(self) -> set[str]:
        """The libraries of the agent's whose timers a shim cannot move."""
        return {rest for kind, rest in self._told() if kind == "own-clock"}

    def file_uses(self) -> list[FileUse]:
        uses = ((kind, *rest.split("\t", 2)) for kind, rest in self._told() if kind != "own-clock")
        return [FileUse(how, int(changed), int(size), path) for how, changed, size, path in uses]

    def _told(self) -> list[tuple[str, str]]:
        *lines, _ = os.fsdecode((self.folder / "told").read_bytes()).split("\0")
        return [line.partition("\t")[::2] for line in lines]

    def _set(self, index: int, number: float) -> None:
        self._numbers[index] = number
        with (self.folder / "clock").open("r+b", 0) as file:
            os.pwrite(file.fileno(), self._numbers[index : index + 1], 8 * index)
