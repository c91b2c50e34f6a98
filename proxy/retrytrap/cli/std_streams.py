"""Standard output and error that lose nothing, however they were handed to us."""

import io
import os
import sys
from typing import TYPE_CHECKING

from retrytrap.agent.output import write_all

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _BlockingFile(io.FileIO):
    """Python's own streams, if non-blocking or unbuffered, drop what the descriptor does not take at once."""

    def write(self, data: "ReadableBuffer") -> int:
        write_all(self.fileno(), data := bytes(data))
        return len(data)


def prepare_std_streams() -> None:
    for name, descriptor in ("stdout", 1), ("stderr", 2):
        stream = getattr(sys, f"__{name}__")
        if stream is None:
            # Left closed, its number would go to a socket or a cassette, and our output with it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        elif stream is not getattr(sys, name) or (os.get_blocking(descriptor) and not stream.write_through):
            continue
        raw, encoding = _BlockingFile(descriptor, "w", closefd=False), stream and stream.encoding
        setattr(sys, name, io.TextIOWrapper(raw, encoding, "backslashreplace", line_buffering=True))
