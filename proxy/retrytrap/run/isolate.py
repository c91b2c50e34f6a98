"""Gives an agent a network of its own, in which nothing but our ports can be reached.

The agent is started through isolate_child.py, which makes the network, opens the ports inside it,
hands those listeners to us and then becomes the agent. We relay what they accept to the real ports.
"""

import contextlib
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from retrytrap.errors import InputError

# -I keeps the agent's PYTHONPATH, and so its shims, out of the helper.
_HELPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("isolate_child.py")))


def why_unavailable() -> str:
    """Why this machine cannot isolate an agent, or "" if it can."""
    if sys.platform != "linux":
        return "it needs Linux's network namespaces. Run in a Linux container, or leave it out."
    trial = subprocess.run(_HELPER, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if trial.returncode == 0:
        return ""
    return (
        f"{trial.stderr.strip()}. Allow user namespaces (on Ubuntu: sysctl "
        "kernel.apparmor_restrict_unprivileged_userns=0; in Docker: --cap-add SYS_ADMIN), "
        "or leave it out and run retrytrap itself in a container with --network none."
    )


@contextlib.contextmanager
def isolated(command: Sequence[str], ports: Sequence[int]) -> Iterator[list[str]]:
    """Yields the command to spawn instead. It may be spawned many times; each gets its own network."""
    if reason := why_unavailable():
        raise InputError(f"--isolate cannot be used here: {reason}")
    with contextlib.ExitStack() as listeners:

        def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
            listeners.enter_context(listener)
            listeners.callback(listener.shutdown, socket.SHUT_RDWR)  # wakes accept()
            _in_background(_accept, listener, handle)

        def adopt(helper: socket.socket) -> None:
            with helper:
                _, descriptors, _, _ = socket.recv_fds(helper, 1, len(ports), socket.MSG_CMSG_CLOEXEC)
            for descriptor in descriptors:
                serve(socket.socket(fileno=descriptor), _relay)

        control = socket.socket(socket.AF_UNIX)
        control.bind("")  # the kernel picks an abstract name, so there is no file to clean up
        control.listen()
        serve(control, adopt)
        yield [*_HELPER, control.getsockname().hex(), ",".join(map(str, ports)), *command]


def _in_background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _accept(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    with contextlib.suppress(OSError):
        while True:
            _in_background(handle, listener.accept()[0])


def _relay(inside: socket.socket) -> None:
    with inside, contextlib.suppress(OSError), socket.create_connection(inside.getsockname()) as outside:
        for end in (inside, outside):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = _in_background(_pump, outside, inside)
        _pump(inside, outside)
        back.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    """A close stays a close and a reset a reset: they are different faults."""
    try:
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sink.shutdown(socket.SHUT_RD)  # wakes the other direction, and sends nothing
