"""One start of the agent: its output, its end, and everything that it started in turn."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from retrytrap.errors import InputError

MAX_OUTPUT = 2**20
_MARKER = "RETRYTRAP_LAUNCH"
_GRACE_SECONDS = 2.0

# Where the agent's stdout and stderr go, as descriptors. None keeps them quiet, and gives it no stdin.
Outputs = tuple[int, int] | None


def check_command(command: Sequence[str], env: Mapping[str, str]) -> None:
    if not command:
        raise InputError(
            "no command to run. Put it after two hyphens: retrytrap run refund-retry -- python agent.py"
        )
    program = command[0]
    if not shutil.which(program, path=env.get("PATH", os.environ.get("PATH"))):
        if os.path.isfile(program):
            raise InputError(
                f"{program}: cannot be run by itself. Put its interpreter first: -- python {program}"
            )
        raise InputError(f"{program}: no such command. Check its name, and PATH.")


class Process:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], outputs: Outputs) -> None:
        self._loop = asyncio.get_running_loop()
        self._marker = uuid.uuid4().hex
        self._output = bytearray()
        self._open_pipes: set[int] = set()
        self._drained = asyncio.Event()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        try:
            # A session of its own, so that one signal reaches all of it, and Ctrl-C reaches us first.
            self._popen = subprocess.Popen(
                command,
                env={"PYTHONUNBUFFERED": "1", **env, _MARKER: self._marker},
                stdin=None if outputs else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"{command[0]}: cannot be started ({error.strerror}). Check its #! line."
            ) from None
        self._pipes = [pipe for pipe in (self._popen.stdout, self._popen.stderr) if pipe]
        for pipe, target in zip(self._pipes, outputs or (None, None), strict=True):
            self._open_pipes.add(pipe.fileno())
            self._loop.add_reader(pipe.fileno(), self._pass_on, pipe.fileno(), target)
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def output(self) -> str:
        """The end of what it printed, from the start of a line, so that no secret is cut in half."""
        tail = self._output
        if len(tail) > MAX_OUTPUT:
            tail = tail[-MAX_OUTPUT:].partition(b"\n")[2]
        return tail.decode(errors="replace")

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        marker = f"{_MARKER}={self._marker}".encode()
        # Whatever left the process group still carries our marker.
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if marker in environ.read_bytes():
                    os.kill(int(environ.parent.name), signal.SIGKILL)

    async def end(self, politely: int | None = None) -> int:
        """Gives it, and any children that outlive it, a moment to finish. Then nothing of it is left."""
        try:
            if politely and not self.exited.done():
                self.signal(politely)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await asyncio.shield(self.exited)
                    await self._drained.wait()
        finally:
            self.kill()
            for pipe in self._pipes:
                if pipe.fileno() in self._open_pipes:
                    self._loop.remove_reader(pipe.fileno())
                pipe.close()
        return await asyncio.shield(self.exited)

    def _wait(self) -> None:
        status = self._popen.wait()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, status)

    def _pass_on(self, pipe: int, target: int | None) -> None:
        if not (data := os.read(pipe, 2**16)):
            self._loop.remove_reader(pipe)
            self._open_pipes.remove(pipe)
            if not self._open_pipes:
                self._drained.set()
        self._output += data
        if len(self._output) > 2 * MAX_OUTPUT:
            del self._output[: -MAX_OUTPUT - 1]
        with contextlib.suppress(OSError):
            while data and target is not None:
                data = data[os.write(target, data) :]
