"""A run's ports: those that it listens on, and those that it reserves for the agent's services."""

import contextlib
import errno
import random
import socket

from retrytrap.model.errors import InputError

_PORTS = range(20_000, 32_000)
_CLAIM_OFFSET = -12_000
_TRIES = 200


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


class FreePorts(contextlib.ExitStack[None]):
    """Ports for a run's services, which bind them only some seconds after we have chosen them.

    Meanwhile the system must not give one away, so they lie below the range from which it picks. Nor may another run
    choose it, in this process or any other, so each is claimed by holding a UDP port that stands for it.
    """

    def take(self) -> int:
        """A free port, which stays claimed until this stack is closed."""
        for port in random.SystemRandom().sample(_PORTS, _TRIES):
            with contextlib.suppress(OSError), contextlib.ExitStack() as attempt, socket.socket() as probe:
                claim = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                claim.bind(("127.0.0.1", port + _CLAIM_OFFSET))
                probe.bind(("", port))
                self.push(attempt.pop_all())
                return port
        raise InputError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free. Run fewer trials at once.")
