"""Lets Ctrl-C, SIGTERM and SIGHUP end a run in good order."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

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
