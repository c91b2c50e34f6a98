"""Redacts long messages in other processes, so that the event loop goes on serving.

A thread would not do: one search of a long text holds the interpreter for seconds. A worker is sent the message and
the known secrets, and answers with the redacted message and the secrets that it has learned.
"""

import asyncio
import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from retrytrap.model.http import Request, Response
from retrytrap.redact.message_cache import MessageCache
from retrytrap.redact.redactor import Redactor
from retrytrap.redact.rules.field_names import path_of
from retrytrap.redact.rules.known_secrets import MOST_LEARNED, Discovery
from retrytrap.redact.windows import WorkerRedactor

T = TypeVar("T", Request, Response, str)

_BATCH = 200
_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve()"

_NAME = re.compile(rb'"([A-Za-z][\w.-]{1,60}+)"\s*+:\s*+"')
_WINDOW, _LONGEST = 2**18, 4096
_VALUES_A_STEP = 100


class Workers:
    def __init__(self, redactor: Redactor, most: int) -> None:
        self._redactor = redactor
        self._threads = ThreadPoolExecutor(most, "retrytrap redaction")
        self._idle: list[subprocess.Popen[bytes]] = []
        self._warming: asyncio.Future[Request] | None = None

    def warm_up(self, request: Request) -> None:
        """Has a worker start and cache the messages of this request, unless it is still busy with an earlier one."""
        if not self._warming or self._warming.done():
            self._warming = self.redact(request)
            # Nobody needs the result, so a failure is ignored. The next job starts another worker.
            self._warming.add_done_callback(asyncio.Future.exception)

    def redact(self, subject: T) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        job = [pickle.dumps((self._redactor.settings, self._redactor.known)), subject]

        async def merge(discoveries: list[Discovery]) -> None:
            self._redactor.known.merge(discoveries)

        def learn(discoveries: list[Discovery]) -> None:
            # Waits for each batch, so that thousands of secrets do not hold up the loop.
            for start in range(0, len(discoveries), _BATCH):
                asyncio.run_coroutine_threadsafe(merge(discoveries[start : start + _BATCH]), loop).result(60)

        return loop.run_in_executor(self._threads, self._ask, job, learn)

    async def close(self) -> None:
        await asyncio.to_thread(self._end_all)

    def _end_all(self) -> None:
        self._threads.shutdown()
        while self._idle:
            self._idle.pop().communicate()

    def _ask(self, job: list[Any], learn: Callable[[list[Discovery]], None]) -> Any:
        try:
            worker = self._idle.pop()
        except IndexError:
            command = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])]
            # A session of its own keeps Ctrl-C from it, so that the cassette can still be finished.
            worker = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert worker.stdin and worker.stdout
        try:
            _send(job, worker.stdin)
            job.clear()  # frees the body while the worker has it
            discoveries, result = _receive(worker.stdout)
            learn(discoveries)
        except Exception:
            with contextlib.suppress(OSError), worker:
                worker.kill()
            raise
        self._idle.append(worker)
        return result


def _send(data: object, pipe: IO[bytes]) -> None:
    pickle.dump(data, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    try:
        data = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise OSError(0, "the process that redacts long bodies died, perhaps for lack of memory") from None
    if isinstance(data, Exception):
        raise data
    return data


def serve() -> None:
    """The main function of a worker. It ends when its input closes or its parent dies."""
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    message_cache = MessageCache()
    # Under PYTHONUNBUFFERED, sys.stdout.buffer drops the rest of a write that a pause has cut short.
    with open(sys.stdout.fileno(), "wb", closefd=False) as results:
        try:
            while True:
                _work(sys.stdin.buffer, results, message_cache)
        except EOFError:
            pass
        except Exception as error:
            _send(error, results)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _work(jobs: IO[bytes], results: IO[bytes], message_cache: MessageCache) -> None:
    state, subject = pickle.load(jobs)
    redactor = WorkerRedactor(*pickle.loads(state))
    redactor.message_cache = message_cache
    if isinstance(subject, Response):
        subject = redactor.response(subject)
    else:
        subject = redactor.request(subject) if isinstance(subject, Request) else redactor.text(subject)
    _send((redactor.known.discoveries, subject), results)


def prescan(redactor: Redactor, body: bytes) -> Iterator[None]:
    """Learns the secrets that long JSON names, far sooner than a worker could redact it.

    The agent gets a long answer before it is redacted, and may send a token from it straight back under another
    name. This runs on the event loop, so it yields every few milliseconds.
    """
    # This search cannot see what a name stands within, so it skips every name that is part of a kept field.
    excused = {step for name in redactor.settings.keep for step in path_of(name)}
    left = MOST_LEARNED

    @cache
    def pair(name: bytes) -> re.Pattern[bytes] | None:
        path = path_of(name.decode())
        if not excused.isdisjoint(path) or redactor.scanner.names.is_ordinary(path):
            return None
        return re.compile(rb'"%s"\s*+:\s*+"([^"\\]{8,%d})"' % (re.escape(name), _LONGEST))

    for start in range(0, len(body), _WINDOW):
        window = body[start : start + _WINDOW + _LONGEST]
        names = set(_NAME.findall(window)) - ({b"token"} if b'"logprob' in window else set())
        for name in names:
            for value in pattern.findall(window)[:left] if (pattern := pair(name)) else ():
                redactor.scanner.field(path_of(name.decode()), value.decode(errors="replace"))
                if (left := left - 1) % _VALUES_A_STEP == 0:
                    yield
        yield
