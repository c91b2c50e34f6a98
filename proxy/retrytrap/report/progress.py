"""Progress, for work that takes long enough to need it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import TYPE_CHECKING, TextIO

from retrytrap.model.results import TrialReport
from retrytrap.report import grid
from retrytrap.report.screen import Screen, is_terminal
from retrytrap.report.text import safe

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_PROGRESS = 0.4
_SECONDS_BETWEEN_LINES = 30


class ProgressBar:
    """Call it as work gets done. Work that ends quickly shows nothing, and does not pay to import rich."""

    def __init__(self, stream: TextIO, label: str, total: int | None, stack: ExitStack) -> None:
        self._stream, self._label, self._total, self._stack = stream, label, total, stack
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS if is_terminal(stream) else float("inf")
        self._done = 0
        self._display: Progress | None = None

    def __call__(self, n: int = 1, text: str = "", total: int | None = None) -> None:
        self._done += n
        if time.monotonic() >= self._due:
            display = self._display = self._display or self._start()
            display.update(display.task_ids[0], completed=self._done, total=total, description=safe(text))

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        display = Progress(
            TextColumn("{task.fields[label]}", markup=False),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
        )
        display.add_task("", total=self._total, label=safe(self._label))
        return self._stack.enter_context(display)


@contextmanager
def progress(stream: TextIO, label: str, total: int | None = None) -> Iterator[ProgressBar]:
    """A progress bar that leaves no trace, and is silent in a pipe."""
    with ExitStack() as stack:
        yield ProgressBar(stream, label, total, stack)


@contextmanager
def trial_progress(stream: TextIO, *, verbose: bool) -> Iterator[Callable[[TrialReport, int], None]]:
    """A bar on a terminal. In a log, a line now and then, or with `verbose` one for each trial."""
    numbers, logged = count(1), time.monotonic()
    with progress(stream, "exploring") as advance:

        def on_trial(trial: TrialReport, planned: int) -> None:
            nonlocal logged
            number, text = next(numbers), f"{grid.name_of(trial)}: {grid.word_for(trial)}"
            advance(1, text, planned)
            if not is_terminal(stream) and (verbose or time.monotonic() - logged >= _SECONDS_BETWEEN_LINES):
                logged = time.monotonic()
                Screen(stream).line(f"[{number}/{planned}] {safe(text)}")

        yield on_trial
