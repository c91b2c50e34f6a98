"""Runs an app's own pytest with our plugin, which is lent to it through PYTHONPATH."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil

from retrytrap.agent.environment import key_variables
from retrytrap.agent.process import check_command
from retrytrap.agent.seccomp import Guard, why_unavailable
from retrytrap.formats.files import scratch_folder
from retrytrap.model.errors import InputError
from retrytrap.pytest_server.process import PytestProcess
from retrytrap.pytest_server.searches import Defaults, serve

_PLUGIN = "retrytrap_pytest"
_LONGEST_MESSAGE = 2**24


async def run_pytest(command: Sequence[str], defaults: Defaults) -> int:
    """Returns pytest's exit status."""
    check_command(command, {})
    loop = asyncio.get_running_loop()
    processes: dict[int, PytestProcess] = {}
    served: list[asyncio.Task[None]] = []
    started: Future[tuple[subprocess.Popen[bytes], Guard | None]] = Future()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        served.append(loop.create_task(serve(reader, writer, defaults, processes, started.result()[1])))

    with scratch_folder() as folder:
        (folder / _PLUGIN).symlink_to(Path(__file__).parents[1] / "pytest_plugin")
        server = await asyncio.start_unix_server(on_connection, folder / "socket", limit=_LONGEST_MESSAGE)
        with contextlib.closing(server):
            # The guard binds the thread that installs it, so that thread may do nothing but start pytest.
            threading.Thread(target=_start, args=(command, _environment(folder), processes, started)).start()
            pytest, _ = await asyncio.wrap_future(started)
            loop.add_signal_handler(signal.SIGINT, _pass_interrupt_on, pytest)
            for number in signal.SIGTERM, signal.SIGHUP:
                loop.add_signal_handler(number, pytest.send_signal, number)
            status = await asyncio.to_thread(pytest.wait)
            # A child that pytest has left behind may hold its socket open.
            _, stuck = await asyncio.wait(served, timeout=2) if served else ((), ())
            for task in stuck:
                task.cancel()
            for ending in await asyncio.gather(*served, return_exceptions=True):
                if isinstance(ending, Exception):
                    raise ending
    if not served and not status:
        raise InputError(
            f"{command[0]} did not load retrytrap's plugin, so nothing was searched. Name pytest itself, or have the"
            " command pass PYTHONPATH, PYTEST_ADDOPTS and RETRYTRAP_PYTEST on to it."
        )
    return status if status >= 0 else 128 - status


def _environment(folder: Path) -> dict[str, str]:
    """A copy of the plugin that is installed beside pytest may be of another version, so it is turned off."""
    env = dict(os.environ)
    return {
        **env,
        **key_variables(env, offline=True),
        "RETRYTRAP_PYTEST": str(folder / "socket"),
        "PYTHONPATH": os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(folder)))),
        "PYTEST_ADDOPTS": f"-p no:retrytrap -p {_PLUGIN} {env.get('PYTEST_ADDOPTS', '')}",
    }


def _start(
    command: Sequence[str], env: dict[str, str], processes: dict[int, PytestProcess], started: Future[Any]
) -> None:
    try:
        guard = None if why_unavailable() else Guard(lambda thread: _proxy_for(thread, processes))
        # `preexec_fn` rules out vfork, during which the guard's thread could not answer.
        started.set_result((subprocess.Popen(command, env=env, preexec_fn=lambda: None), guard))
    except OSError as error:
        started.set_exception(
            InputError(f"{command[0]}: cannot be started ({error.strerror}). Check its #! line.")
        )


def _proxy_for(thread: int, processes: dict[int, PytestProcess]) -> Any:
    """That of the nearest pytest above the thread. An orphan may come from any, so any trial's guard holds it."""
    if not (in_trials := [each.proxy for each in list(processes.values()) if each.proxy]):
        return None
    with contextlib.suppress(OSError, psutil.Error):
        pid = int(Path(f"/proc/{thread}/status").read_bytes().partition(b"\nTgid:")[2].split()[0])
        while pid > 1 and pid != os.getpid():
            if process := processes.get(pid):
                return process.proxy
            pid = psutil.Process(pid).ppid()
    return in_trials[0]


def _pass_interrupt_on(pytest: "subprocess.Popen[bytes]") -> None:
    """At a terminal, Ctrl-C has reached pytest too, and a second one would cut its teardown short."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            return
    pytest.send_signal(signal.SIGINT)
