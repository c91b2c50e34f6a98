"""This process's link to retrytrap, which runs in another: the socket between them, and the shims.

Each message is a line of JSON. We say what we `did`, and retrytrap answers with what to `do`:

    start, begin-test                  go-on
    begin-wide, end-wide               go-on
    ask, for a search                  test, once for each trial, and then report
    reach-job                          prepare, then call for each call of the job, and then return
    end-call, end-test                 whatever comes next
    stop, the search                   stop
    die                                nothing. It answers SIGUSR2, by which retrytrap kills the job
"""

from __future__ import annotations

import _socket
import contextlib
import functools
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from .intercept import SHIMS, Interception, load_shim

Told = dict[str, Any]


class Link:
    def __init__(self, path: str) -> None:
        """With no path to a socket, retrytrap is installed beside pytest, and is started here."""
        self._why_unguarded: str | None = None
        self._lock = threading.RLock()
        if path:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(path)
        else:
            self._socket, far_end = socket.socketpair()
            with far_end:
                command = [sys.executable, "-P", "-m", "retrytrap.pytest_server", str(far_end.fileno())]
                # It ends when this process does, and must not keep that one's output open.
                quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                self._server = subprocess.Popen(
                    command, pass_fds=[far_end.fileno()], start_new_session=True, **quiet
                )
        self._socket.settimeout(None)
        self._lines = self._socket.makefile("rb")
        self.shared = self.ask("start", pid=os.getpid())  # what wider-scoped fixtures run with
        self.sites, self.clock, self.state = _install_shims(self.shared["env"], self.shared["board"])
        self._interception = Interception(self.shared["env"])
        self._guards_programs = False

    def say(self, did: str, **values: object) -> None:
        line = json.dumps({"did": did, **values}, default=_as_json).encode() + b"\n"
        with self._lock, contextlib.suppress(OSError):  # `hear` will notice
            self._socket.sendall(line)

    def hear(self) -> Told:
        line = b""
        with contextlib.suppress(OSError):
            line = self._lines.readline()
        told: Told = json.loads(
            line or '{"do": "exit", "text": "retrytrap has ended, so no search can go on."}'
        )
        if told["do"] == "exit":
            pytest.exit(told["text"], pytest.ExitCode.USAGE_ERROR)
        return told

    def ask(self, did: str, **values: object) -> Told:
        self.say(did, **values)
        return self.hear()

    def stop_search(self) -> None:
        self.say("stop")
        while self.hear()["do"] != "stop":
            pass

    def submit_to_guard(self) -> str:
        """Has the kernel hand each connection of this thread to retrytrap, for good. Returns why not, if it cannot."""
        if self._why_unguarded is None:
            seccomp = load_shim("../../seccomp")
            self._why_unguarded = seccomp.why_unavailable()
            if not self._why_unguarded:
                self._install_filter(seccomp)
        return self._why_unguarded

    def _install_filter(self, seccomp: Any) -> None:
        """A thread that is bound by it could not send its descriptor, since nobody would yet let that call pass."""
        with ThreadPoolExecutor(1) as unbound, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            unbound.submit(
                _socket.socket.connect, sender, os.path.join(self.shared["board"], "mailbox")
            ).result()
            seccomp.let_read_memory(self.shared["pid"])
            listener = seccomp.install()
            unbound.submit(socket.send_fds, sender, [b"."], [listener]).result()
            os.close(listener)

    def divert_stripe(self) -> None:
        """For good. Call it again after another plugin may have put the socket's own methods back."""
        self._interception.apply_to_stripe(pytest.MonkeyPatch())

    @contextlib.contextmanager
    def intercepting(self, told: Told) -> Iterator[None]:
        """Gives this process the environment of an agent."""
        env = {**self.shared["env"], **told["env"]}
        if env["RETRYTRAP_GUARD"] == "shims" and not self._guards_programs:
            self._guards_programs = True
            self._interception.guard.guard_programs(self._interception.proxy)
        patch = pytest.MonkeyPatch()
        self._interception.apply(
            {**{k: v for k, v in told["defaults"].items() if k not in os.environ}, **env}, patch
        )
        try:
            yield
        finally:
            patch.undo()


# A process has one link, even if it runs pytest twice.
the_link = functools.cache(Link)


def hang_up(descriptors: list[int]) -> None:
    """Their clients find these connections closed, and dial again."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as copy:
            copy.shutdown(socket.SHUT_RDWR)


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, (set, frozenset)) else os.fspath(value)


def _install_shims(env: dict[str, str], board: str) -> tuple[Any, Any, Any]:
    """They stay for good, since the app keeps what it imports. Outside a trial they change nothing."""
    before = [(module, dict(vars(module))) for module in (time, select)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(SHIMS), *sys.path])
        for name, value in {**env, "RETRYTRAP_SITES": os.path.join(board, "sites")}.items():
            patch.setenv(name, value)
        for name in "RETRYTRAP_BOARD", "RETRYTRAP_CLOCK", "RETRYTRAP_LOCKSTEP":
            patch.setenv(name, board)
        shims: list[Any] = [__import__(f"retrytrap_{name}") for name in ("sites", "clock", "state")]
    sites, clock, state = shims
    sites.LIBRARIES += (os.path.join(SHIMS.parents[2], ""),)
    clock.IS_CONDUCTED, state.MOST_FILES = False, 0
    patcher = load_shim("sitecustomize")
    patcher.TABLES[:] = [sites.PATCHES, clock.PATCHES, state.PATCHES]
    patcher.begin_patching()
    state.IN_LOCKSTEP = False
    pairs = ((old, getattr(module, name)) for module, values in before for name, old in values.items())
    _rebind({id(old): new for old, new in pairs if old is not new})
    return sites, clock, state


def _rebind(functions: dict[int, object]) -> None:
    """A module that has run `from time import time` gets the new function too. pytest goes on in real time."""
    for name, module in list(sys.modules.items()):
        if not name.startswith(("_pytest", "pytest", "retrytrap")):
            namespace = getattr(module, "__dict__", {})
            for key in [key for key, value in list(namespace.items()) if id(value) in functions]:
                namespace[key] = functions[id(namespace[key])]
