"""Starts servers, loads them, and reads what they spent from /proc."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.traffic import form, request_headers

# Each proxy signs with an authority of its own, and this client only measures.
TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TRUSTING.check_hostname, TRUSTING.verify_mode = False, ssl.CERT_NONE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    host: str  # to CONNECT to, or "" for plain HTTP
    sent: int = 0

    @property
    def cpu(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mb(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )

    def load(self, count, connections=4):
        """Microseconds of the server's CPU for each request."""
        numbers, before = iter(range(self.sent, self.sent + count)), self.cpu

        async def clients():
            await asyncio.gather(*(self._client(numbers) for _ in range(connections)))

        asyncio.run(clients())
        self.sent += count
        return (self.cpu - before) / count * 1e6

    async def _client(self, numbers):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        if self.host:
            writer.write(f"CONNECT {self.host} HTTP/1.1\r\nHost: {self.host}\r\n\r\n".encode())
            await reader.readuntil(b"\r\n\r\n")
            await writer.start_tls(TRUSTING, server_hostname=self.host.partition(":")[0])
        for n in numbers:
            headers = [
                ("Host", self.host.removesuffix(":443") or "127.0.0.1"),
                ("Content-Length", len(form(n))),
                *request_headers(n),
            ]
            lines = ["POST /v1/refunds HTTP/1.1", *(f"{name}: {value}" for name, value in headers), "", ""]
            writer.write("\r\n".join(lines).encode() + form(n))
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            assert head.startswith(b"HTTP/1.1 200") and b"re_3Q" in body, head + body
        writer.transport.abort()


@contextlib.contextmanager
def started(*command, host=""):
    """PORT in the command becomes a free one. Yields once something listens there."""
    port = free_port()
    words = [str(word).replace("PORT", str(port)) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert process.poll() is None, words
                time.sleep(0.01)
            yield Server(process, port, host)
        finally:
            process.kill()


def spent(*command, status=0):
    """Wall seconds, CPU seconds and peak MB of one run."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ended)
    assert process.returncode == status, command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
