"""Serves the pytest that started this process, on the socket whose descriptor is the argument."""

import asyncio
import socket
import sys

from retrytrap.pytest_server.searches import LONGEST_MESSAGE, serve


async def _main(descriptor: int) -> None:
    await serve(*await asyncio.open_connection(sock=socket.socket(fileno=descriptor), limit=LONGEST_MESSAGE))


asyncio.run(_main(int(sys.argv[1])))
