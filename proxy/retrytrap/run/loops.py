"""The event loop of a run: on the main thread, where signals end it in good order, or on a thread of its own."""

import asyncio
import contextlib
import gc
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from retrytrap.run.listeners import Listeners, open_listeners
from retrytrap.run.options import Options
from retrytrap.scenario.schema import Scenario

THREAD_NAME = "retrytrap"  # begins the name of each thread that works for the proxy
T = TypeVar("T")


def until_signalled(
    work: Callable[[asyncio.Event], Coroutine[Any, Any, T]], on_signal: Callable[[], None] = lambda: None
) -> T:
    """Runs the work, and sets its event on a signal, so that it can still seal its cassette."""

    async def main() -> T:
        stop = asyncio.Event()

        def signalled() -> None:
            stop.set()
            on_signal()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                with contextlib.suppress(RuntimeError, ValueError):  # only the main thread gets signals
                    asyncio.get_running_loop().add_signal_handler(number, signalled)
        return await work(stop)

    gc.freeze()  # all that has been imported, which each full collection would otherwise walk
    return asyncio.run(main())


class BackgroundSession:
    """A session on a thread of its own, for callers that are not asynchronous."""

    listeners: Listeners

    def __init__(self, options: Options, scenario: Scenario | None, cassette: Path) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(thread_name_prefix=THREAD_NAME))
        self._thread = threading.Thread(target=self._loop.run_forever, name=THREAD_NAME, daemon=True)
        self._listeners, self._session = AsyncExitStack(), AsyncExitStack()
        self._waiting: set[asyncio.Future[Any]] = set()
        self._opening = self._open(options, scenario, cassette)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self.wait(self._opening)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.close_session()
            self.wait(self._listeners.aclose())
            self.wait(self._loop.shutdown_default_executor())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(self._tracked(work), self._loop).result()

    def call(self, function: Callable[[], T]) -> T:
        """Runs it between two requests, once all that was sent so far is in the cassette."""

        async def work() -> T:
            await self.listeners.session.flush()
            return function()

        return self.wait(work())

    def enter(self, context: AbstractAsyncContextManager[T]) -> T:
        """Enters a context, which is left just before the session ends."""
        return self.wait(self._session.enter_async_context(context))

    def close_session(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close_session(), self._loop).result()

    async def _close_session(self) -> None:
        if abandoned := [task for task in self._waiting if task.cancel()]:
            await asyncio.wait(abandoned)
        await self._session.aclose()

    async def _open(self, options: Options, scenario: Scenario | None, cassette: Path) -> None:
        self.listeners = await self._listeners.enter_async_context(open_listeners(options))
        self._session.push_async_callback((await self.listeners.begin(scenario, cassette)).close, hurry=True)

    async def _tracked(self, work: Coroutine[Any, Any, T]) -> T:
        """If the caller is interrupted, its work ends with the session, so that no agent is left running."""
        task = asyncio.ensure_future(work)
        try:
            self._waiting.add(task)
            return await task
        finally:
            self._waiting.discard(task)
