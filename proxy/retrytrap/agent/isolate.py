"""Gives an agent a network of its own, in which nothing but our ports can be reached.

The agent is started through isolate_child.py, which makes the network, opens the ports inside it,
hands those sockets to us and then becomes the agent. We relay what they accept to the real ports.
"""

import contextlib
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from retrytrap.model.errors import InputError

# -I keeps the agent's PYTHONPATH, and so its shims, out of isolate_child.py.
_CHILD = (sys.executable, "-I", "-S", str(Path(__file__).with_name("isolate_child.py")))

# Takes a connection, and what to call once all of it has been read.
_Handler = Callable[[socket.socket, Callable[[], None]], None]


def why_unavailable() -> str:
    """Why this machine cannot isolate an agent, or "" if it can."""
    if sys.platform != "linux":
        return "it needs Linux's network namespaces. Run in a Linux container, or leave it out."
    check = subprocess.run(_CHILD, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if check.returncode == 0:
        return ""
    return (
        f"{check.stderr.strip()}. Allow user namespaces (on Ubuntu: sysctl "
        "kernel.apparmor_restrict_unprivileged_userns=0; in Docker: --cap-add SYS_ADMIN), "
        "or leave it out and run retrytrap itself in a container with --network none."
    )


class Isolation(contextlib.ExitStack[None]):
    def __init__(self, ports: Sequence[int]) -> None:
        super().__init__()
        if reason := why_unavailable():
            raise InputError(f"--isolate cannot be used here: {reason}")
        self._ports = ports
        self._sockets: list[socket.socket] = []
        self._unread: set[object] = set()  # connections, from before they are accepted to their last byte
        control = socket.socket(socket.AF_UNIX)
        control.bind("")  # the kernel picks an abstract name, so there is no file to clean up
        control.listen()
        self._serve(control, self._receive_sockets)
        # Goes in front of the agent's command. It may be spawned many times; each gets its own network.
        self.prefix = [*_CHILD, control.getsockname().hex(), ",".join(map(str, ports))]

    def is_relaying(self) -> bool:
        """Whether something that an agent has sent may not have reached the real ports yet."""
        return _is_readable(self._sockets, 0) or bool(self._unread)

    def _serve(self, sock: socket.socket, handle: _Handler) -> None:
        self._sockets.append(self.enter_context(sock))
        self.callback(sock.shutdown, socket.SHUT_RDWR)  # wakes its thread
        _in_background(self._accept, sock, handle)

    def _accept(self, sock: socket.socket, handle: _Handler) -> None:
        with contextlib.suppress(OSError, ValueError):
            while _is_readable([sock], None):
                self._unread.add(connection := object())
                _in_background(handle, sock.accept()[0], partial(self._unread.discard, connection))

    def _receive_sockets(self, child: socket.socket, on_read: Callable[[], None]) -> None:
        with child:
            _, descriptors, _, _ = socket.recv_fds(child, 1, len(self._ports), socket.MSG_CMSG_CLOEXEC)
        for descriptor in descriptors:
            self._serve(socket.socket(fileno=descriptor), _relay)
        on_read()


def _is_readable(sockets: Sequence[socket.socket], milliseconds: int | None) -> bool:
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    return bool(poll.poll(milliseconds))


def _in_background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _relay(inside: socket.socket, on_read: Callable[[], None]) -> None:
    with inside, contextlib.suppress(OSError), socket.create_connection(inside.getsockname()) as outside:
        for end in (inside, outside):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = _in_background(_pump, outside, inside)
        _pump(inside, outside)
        on_read()
        back.join()
    on_read()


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
