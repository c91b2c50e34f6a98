"""Binds a listening socket, and resets a connection."""

import contextlib
import errno
import socket
import struct

from retrytrap.model.errors import InputError
from retrytrap.net.connections import Connection


def listen(address: str, port: int, option: str) -> socket.socket:
    """A bound socket, so that a busy port is known before anything else is started."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        sock = socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else str(error.strerror).partition(" (")[0]
        raise InputError(
            f"cannot listen on {address}:{port}: {reason}. Choose another {option}, or 0 for any free port."
        ) from None
    # Accepted sockets inherit this. asyncio sets it only on sockets that it made itself.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def reset(connection: Connection) -> None:
    """Ends the connection with a TCP reset."""
    with contextlib.suppress(OSError):
        connection.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    connection.abort()
