"""Inspects the processes below a supervisor. Every function here can be slow, so keep them off the event loop."""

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
_SAMPLE_SECONDS, _BUSY_PERCENT = 0.03, 10


class Usage(NamedTuple):
    seconds: float  # the CPU time used so far
    running: bool  # whether any of the processes is running or ready to run


class Member(NamedTuple):
    """A process below a supervisor."""

    pid: int
    name: str
    has_children: bool
    running: set[int]  # its threads that are running or ready to run


def members(ancestor: int) -> list[Member]:
    return _members(_descendants(ancestor))


def members_apart_from(pid: int, children: Collection[int]) -> list[Member]:
    """A process and its descendants, less these children and theirs."""
    with contextlib.suppress(psutil.Error):
        return _members([psutil.Process(pid), *_descendants(pid, children)])
    return []


def peers_of(pid: int) -> dict[int, tuple[str, int]]:
    """The address and port that each of its TCP connections has dialled, by descriptor."""
    with contextlib.suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("tcp")
        own = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        dialled = (each for each in sockets if each.status == psutil.CONN_ESTABLISHED)
        return {each.fd: each.raddr for each in dialled if each.raddr and each.laddr.port not in own}
    return {}


def _members(processes: list[psutil.Process]) -> list[Member]:
    found, parents = [], set()
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE:
                parents.add(process.ppid())
                found.append(Member(process.pid, process.name(), False, running_threads(process.pid)))
    return [each._replace(has_children=each.pid in parents) for each in found]


def name_of(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).name()
    return "a program"


def running_threads(pid: int) -> set[int]:
    """Only Linux shows threads. Elsewhere, 0 stands for them all if the process uses the processor."""
    running = set()
    with contextlib.suppress(psutil.Error):
        if not psutil.LINUX:
            return {0} if psutil.Process(pid).cpu_percent(_SAMPLE_SECONDS) > _BUSY_PERCENT else set()
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb", 0) as file:
                if file.read().rpartition(b") ")[2][:1] in (b"R", b"D"):
                    running.add(int(thread))
    return running


def lock_waiters(ancestors: Collection[int]) -> set[int]:
    """The ids of these processes' descendants that are blocked in flock or fcntl. It is empty except on Linux."""
    found = set()
    with contextlib.suppress(OSError):
        for pid in map(int, _WAITER.findall(Path("/proc/locks").read_text())):
            with contextlib.suppress(psutil.Error):
                if any(parent.pid in ancestors for parent in psutil.Process(pid).parents()):
                    found.add(pid)
    return found


def listening_ports(ancestor: int) -> set[int]:
    return {each.laddr.port for _, each in _sockets(ancestor) if each.status == psutil.CONN_LISTEN}


def bound_addresses(ancestors: Collection[int], kind: str) -> set[Any]:
    """The addresses on which these processes and their descendants listen.

    `kind` is "tcp" or "udp", which give hosts and ports, or "unix", which gives paths.
    """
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


def dialler(ancestor: int, port: int) -> int | None:
    """The id of the descendant that has dialled from this port."""
    return next((pid for pid, each in _sockets(ancestor) if each.raddr and each.laddr.port == port), None)


def usage(ancestors: Collection[int]) -> Usage:
    seconds, running = 0.0, False
    for process in (process for ancestor in ancestors for process in _descendants(ancestor)):
        with contextlib.suppress(psutil.Error), process.oneshot():
            seconds += sum(process.cpu_times()[:4])  # with that of its children that have ended
            running |= process.status() in _RUNNING
    # A supervisor's own threads count too. It may still be starting the agent, or its guard may be deciding on a
    # connection for which the agent waits.
    return Usage(seconds, running or any(map(running_threads, ancestors)))


def _descendants(ancestor: int, left_out: Collection[int] = ()) -> list[psutil.Process]:
    """Finds descendants through /proc where it can, since psutil reads every process on the machine to find them."""
    found = []
    with contextlib.suppress(psutil.Error, OSError):
        if not _LISTS_CHILDREN:
            everyone = psutil.Process(ancestor).children(recursive=True)
            return [each for each in everyone if each.pid not in left_out and each.ppid() not in left_out]
        for thread in os.listdir(f"/proc/{ancestor}/task"):
            with (
                contextlib.suppress(OSError),
                open(f"/proc/{ancestor}/task/{thread}/children", "rb", 0) as file,
            ):
                for child in (each for each in map(int, file.read().split()) if each not in left_out):
                    with contextlib.suppress(psutil.Error):
                        found += [psutil.Process(child), *_descendants(child)]
    return found


def _sockets(ancestor: int) -> Iterator[tuple[int, Any]]:
    for process in _descendants(ancestor):
        with contextlib.suppress(psutil.Error):
            yield from ((process.pid, each) for each in process.net_connections("tcp"))
