"""What the processes below a supervisor are doing. All of this can be slow."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_WAITER = re.compile(r"-> \w+ +\w+ +\w+ +(\d+) ")
_RUNNING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


class Usage(NamedTuple):
    seconds: float  # of the processor, so far
    running: bool  # one of them has the processor now, or waits for it


def lock_waiters(ancestors: Collection[int]) -> set[int]:
    """The ids of these processes' descendants that are blocked in flock or fcntl. Only Linux says."""
    found = set()
    with contextlib.suppress(OSError):
        for pid in map(int, _WAITER.findall(Path("/proc/locks").read_text())):
            with contextlib.suppress(psutil.Error):
                if any(parent.pid in ancestors for parent in psutil.Process(pid).parents()):
                    found.add(pid)
    return found


def listening_ports(ancestor: int) -> set[int]:
    return {each.laddr.port for each in _sockets(ancestor) if each.status == psutil.CONN_LISTEN}


def bound_addresses(ancestors: Collection[int], kind: str) -> set[Any]:
    """Where these processes and their descendants take "tcp", "udp" or "unix" traffic: hosts and ports, or paths."""
    found: set[Any] = set()
    for pid in {*ancestors, *(each.pid for ancestor in ancestors for each in _descendants(ancestor))}:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            for each in process.net_connections(kind):
                if isinstance(path := each.laddr, str):
                    found.add(
                        path if path[:1] in "@" else os.path.realpath(os.path.join(process.cwd(), path))
                    )
                elif each.status == psutil.CONN_LISTEN or kind == "udp":
                    found.add(each.laddr)
    return found


def has_dialled_from(ancestor: int, port: int) -> bool:
    return any(each.raddr and each.laddr.port == port for each in _sockets(ancestor))


def usage(ancestors: Collection[int]) -> Usage:
    seconds, running = 0.0, False
    for process in (process for ancestor in ancestors for process in _descendants(ancestor)):
        with contextlib.suppress(psutil.Error), process.oneshot():
            seconds += sum(process.cpu_times()[:4])  # with that of its children that have ended
            running |= process.status() in _RUNNING
    # A supervisor that is still starting has nothing below it yet, and its guard works for a process that waits.
    for thread in (thread for ancestor in ancestors for thread in _threads(ancestor)):
        with contextlib.suppress(psutil.Error):
            running |= psutil.Process(thread).status() in _RUNNING
    return Usage(seconds, running)


def _threads(pid: int) -> list[int]:
    """On Linux each has an id like a process's. Elsewhere the process stands for them all."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return [pid]


def _descendants(ancestor: int) -> list[psutil.Process]:
    """psutil reads every process of the machine to find them, which is too slow to poll with."""
    found = []
    with contextlib.suppress(psutil.Error, OSError):
        if not _LISTS_CHILDREN:
            return psutil.Process(ancestor).children(recursive=True)
        for thread in os.listdir(f"/proc/{ancestor}/task"):
            with (
                contextlib.suppress(OSError),
                open(f"/proc/{ancestor}/task/{thread}/children", "rb", 0) as file,
            ):
                for child in map(int, file.read().split()):
                    with contextlib.suppress(psutil.Error):
                        found += [psutil.Process(child), *_descendants(child)]
    return found


def _sockets(ancestor: int) -> Iterator[Any]:
    for process in _descendants(ancestor):
        with contextlib.suppress(psutil.Error):
            yield from process.net_connections("tcp")
