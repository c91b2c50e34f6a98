"""Whether an agent is waiting for a file lock. Only Linux says."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

import psutil

_WAITER = re.compile(r"-> \w+ +\w+ +\w+ +(\d+) ")


def lock_waiters(ancestors: Collection[int]) -> set[int]:
    """The ids of these processes' descendants that are blocked in flock or fcntl. This can be slow."""
    found = set()
    with contextlib.suppress(OSError):
        for pid in map(int, _WAITER.findall(Path("/proc/locks").read_text())):
            with contextlib.suppress(psutil.Error):
                if any(parent.pid in ancestors for parent in psutil.Process(pid).parents()):
                    found.add(pid)
    return found
