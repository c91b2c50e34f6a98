"""Our standard output and error, written on threads, so that a reader who pauses holds up nobody."""

import contextlib
import io
import math
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MOST_WAITING = 2**24
_PIECE = 2**14
# After the deadline, a reader must take some output this often, or the rest is dropped.
_READER_TIMEOUT_SECONDS = 1.0


class OutputWriter(io.RawIOBase):
    """A descriptor that takes any write at once. If it breaks, the rest is dropped, and `error` says why."""

    name = "<output>"

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: SimpleQueue[bytes] = SimpleQueue()
        self._size = 0
        self.error: OSError | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="retrytrap output", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._size > _MOST_WAITING

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: "ReadableBuffer") -> int:
        data = bytes(data)
        with self._changed:
            self._size += len(data)
            for start in range(0, len(data), _PIECE):
                self._waiting.put(data[start : start + _PIECE])
        return len(data)

    def finish(self, deadline: float) -> int:
        """Waits for the output to be written, and returns how many bytes were not.

        After the deadline, it waits only for as long as the reader keeps reading.
        """
        with self._changed:
            while self._size and (self._changed.wait(_READER_TIMEOUT_SECONDS) or time.monotonic() < deadline):
                pass
            self._waiting.put(b"")  # ends the thread
            return self._size

    def _work(self) -> None:
        while data := self._waiting.get():
            try:
                write_all(self._descriptor, data)
            except OSError as error:
                self.error = error
            with self._changed:
                self._size -= len(data)
                self._changed.notify_all()


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # whoever shares the descriptor has made it non-blocking
            select.select([], [descriptor], [])


class OutputWriters:
    """Writers for stdout and stderr. Leaving the `with` block waits for their readers.

    Once `timeout` has passed, a reader that has stopped reading is no longer waited for.
    """

    def __init__(self, timeout: float | None = None, *, report_on_stdout: bool = False) -> None:
        """With `report_on_stdout`, a failure to write stdout is raised at the end, since it has lost the report."""
        self._report_on_stdout = report_on_stdout
        self._deadline = time.monotonic() + (timeout or math.inf)
        self.out = self.err = OutputWriter(2)
        with contextlib.suppress(OSError):
            if not os.path.sameopenfile(1, 2):  # one thread keeps the order within one file
                self.out = OutputWriter(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if error[0] is KeyboardInterrupt:
            self.stop_waiting()
        if self.out is not self.err and (left := self.out.finish(self._deadline)):
            self.err.write(f"retrytrap: nobody read the last {left:,} bytes of output.\n".encode())
        self.err.finish(self._deadline)
        if self._report_on_stdout and self.out.error:
            raise self.out.error

    def stop_waiting(self) -> None:
        """From now on, a reader that has paused is not waited for."""
        self._deadline = 0

    @contextlib.contextmanager
    def as_std_streams(self) -> Iterator[None]:
        """Redirects sys.stdout and sys.stderr to these writers, so that printing never blocks."""
        out, err = (
            io.TextIOWrapper(writer, stream.encoding, stream.errors, write_through=True)
            for writer, stream in ((self.out, sys.stdout), (self.err, sys.stderr))
        )
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            yield
