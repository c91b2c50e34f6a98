"""Ports for a run's services, which bind them only some seconds after we have chosen them.

Meanwhile the system must not give one away, so they lie below the range from which it picks. Nor may another run
choose it, in this process or any other, so each is claimed by holding a UDP port that stands for it.
"""

import contextlib
import random
import socket

from retrytrap.model.errors import InputError

_PORTS = range(20_000, 32_000)
_CLAIM_OFFSET = -12_000
_TRIES = 200


class FreePorts(contextlib.ExitStack[None]):
    def take(self) -> int:
        """It is ours until we are closed."""
        for port in random.SystemRandom().sample(_PORTS, _TRIES):
            with contextlib.suppress(OSError), contextlib.ExitStack() as attempt, socket.socket() as probe:
                claim = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                claim.bind(("127.0.0.1", port + _CLAIM_OFFSET))
                probe.bind(("", port))
                self.push(attempt.pop_all())
                return port
        raise InputError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free. Run fewer trials at once.")
