"""Kills a job that runs in the test's own process, where it must run to see the test's database.

An exception unwinds the job, but a real kill runs no `except` or `finally` block. So from the moment of the kill, a
trace function raises again at each line of the app's own code. Libraries still clean up, which does what the database
and the system would: a transaction is rolled back, and a lock is freed. They can send no request, and write no row.
"""

from __future__ import annotations

import asyncio
import contextlib
import dis
import functools
import gc
import inspect
import io
import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import pytest

_MOST_RETRIES = 100
_EXIT_WITH = dis.opmap["WITH_EXCEPT_START"]


class Killed(Exception):
    """It is an ordinary exception, since some libraries put their own state in order only after those."""


class _KilledForGood(BaseException):
    """It ends a library's loop that retries whatever fails."""


class Killer:
    """It serves one trial. Before Python 3.12, it reaches only the threads that start after it is made."""

    def __init__(self, is_apps: Callable[[FrameType], bool]) -> None:
        self.is_dead = False
        self.threads: set[int] = set()  # older threads that have worked for this call
        self._tasks: set[asyncio.Task[Any] | None] = set()  # likewise
        self._is_apps = is_apps
        self._older_threads: set[int | None] = set()
        self._older_tasks: set[asyncio.Task[Any]] = set()
        self._older_files: set[int] = set()
        self._exiting: set[tuple[int, int]] = set()  # frames, and the lines of their `with` statements
        self._trace: Any = None
        self._raised = 0
        self._patch = pytest.MonkeyPatch()
        self._trace_of_threads: Any = vars(threading)["_trace_hook"]
        if not hasattr(threading, "settrace_all_threads"):
            threading.settrace(self._on_call)

    def close(self) -> None:
        if self.is_dead:
            self.bury()
        threading.settrace(self._trace_of_threads)

    def begin_call(self) -> None:
        self.threads, self._tasks = {threading.get_ident()}, set()
        self._older_threads = {each.ident for each in threading.enumerate()}
        self.spare_tasks()
        self._older_files = {int(name) for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")}

    def spare_tasks(self) -> None:
        self._older_tasks = asyncio.all_tasks() if running_loop() else set()

    def new_threads(self) -> list[threading.Thread]:
        return [each for each in threading.enumerate() if each.ident not in self._older_threads]

    def new_tasks(self) -> set[asyncio.Task[Any]]:
        return asyncio.all_tasks() - self._older_tasks - {asyncio.current_task()} if running_loop() else set()

    def is_new(self, task: asyncio.Task[Any] | None) -> bool:
        return task is not None and task not in self._older_tasks

    def kill(self) -> None:
        """From now on, none of the app's code runs in the job's threads. Call it on the main thread."""
        self.is_dead, self._trace, self._raised = True, sys.gettrace(), 0
        for module, hook in (sys, "unraisablehook"), (threading, "excepthook"):
            self._patch.setattr(module, hook, lambda error: None)
        self.threads |= {each.ident for each in self.new_threads() if each.ident}
        for thread, top in sys._current_frames().items():
            for frame in frames_from(top) if thread in self.threads else ():
                if self._is_apps(frame):
                    self._lose_buffers(frame)
                    frame.f_trace = functools.partial(self._on_line)
        getattr(threading, "settrace_all_threads", sys.settrace)(self._on_call)

    def check(self) -> None:
        """Stops a thread that is about to send a request or write a row, and so works for the job."""
        self.threads.add(threading.get_ident())
        self._tasks.add(running_loop() and asyncio.current_task())  # type: ignore[arg-type]
        if self.is_dead:
            raise self._error()

    def _error(self) -> BaseException:
        self._raised += 1
        return Killed() if self._raised < _MOST_RETRIES else _KilledForGood()

    def is_still_unwinding(self) -> bool:
        """Whether another thread, or a task on another thread's loop, has yet to leave the job."""
        others = (
            top
            for thread, top in sys._current_frames().items()
            if thread in self.threads - {threading.get_ident()}
        )
        tasks = (each for each in list(self._tasks) if each and each.get_loop() is not running_loop())
        is_running = any(each.get_loop().is_running() and not each.done() for each in tasks)
        return is_running or any(self._is_apps(frame) for top in others for frame in frames_from(top))

    def bury(self) -> None:
        """Drops what the job has left, since a generator would run its `finally` block when it was collected."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            gc.collect()
        self.is_dead = False
        self._patch.undo()
        self._exiting.clear()
        getattr(threading, "settrace_all_threads", id)(self._trace_of_threads)
        sys.settrace(self._trace)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        if not (self.is_dead and threading.get_ident() in self.threads and self._is_apps(frame)):
            return None
        is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
        is_spared = is_coroutine and running_loop() and asyncio.current_task() in self._older_tasks
        return None if is_spared else functools.partial(self._on_line)

    def _on_line(self, frame: FrameType, event: str, arg: object) -> None:
        if event != "line" or not self.is_dead:
            return
        if _EXIT_WITH in frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 4 : 2]:
            self._exiting.add((id(frame), frame.f_lineno))
        if (id(frame), frame.f_lineno) not in self._exiting:
            # Python turns tracing off when a trace function raises, and then drops that function.
            frame.f_trace.guard = _WhenDropped(self._trace_again, frame)  # type: ignore[union-attr]
            raise self._error()

    def _trace_again(self, frame: FrameType) -> None:
        if self.is_dead:
            frame.f_trace = functools.partial(self._on_line)
            sys.settrace(self._on_call)

    def _lose_buffers(self, frame: FrameType) -> None:
        """What the job has written to a file of its own and not flushed must not get there when that is closed."""
        for value in list(frame.f_locals.values()):
            if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with contextlib.suppress(OSError, ValueError), open(os.devnull, "r+b") as nothing:
                    if value.fileno() not in self._older_files and value.writable() and value.seekable():
                        os.dup2(nothing.fileno(), value.fileno())


class _WhenDropped:
    def __init__(self, action: Callable[[FrameType], None], frame: FrameType) -> None:
        self._action, self._frame = action, frame

    def __del__(self) -> None:
        self._action(self._frame)


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """A frame and its callers."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()
