"""Serves the pytest that started this process, on the socket whose descriptor is the argument."""

import asyncio
import socket
import sys

from retrytrap.config.load import load_config
from retrytrap.model.errors import InputError
from retrytrap.pytest_server.searches import Defaults, serve
from retrytrap.run.options import Options


async def _main(descriptor: int) -> None:
    defaults = Defaults(Options(config=load_config(None), repeats=True, in_test=True))
    await serve(*await asyncio.open_connection(sock=socket.socket(fileno=descriptor)), defaults, {})


try:
    asyncio.run(_main(int(sys.argv[1])))
except InputError as error:
    sys.exit(f"retrytrap: {error}")
