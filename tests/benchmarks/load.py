"""Starts servers, loads them, and reads what they spent."""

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
from typing import NamedTuple

import psutil

from tests.benchmarks.traffic import form, request_headers

# Each proxy signs with an authority of its own, and this client only measures.
TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TRUSTING.check_hostname, TRUSTING.verify_mode = False, ssl.CERT_NONE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Figures(NamedTuple):
    cpu: float  # of the server and its children, in microseconds a request
    longest: float  # wait for an answer, in milliseconds


@dataclass
class Server:
    process: psutil.Process
    port: int
    host: str  # to CONNECT to, or "" for plain HTTP
    sent: int = 0

    @property
    def cpu(self):
        processes = self.process, *self.process.children(recursive=True)
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    @property
    def peak_mb(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )

    def load(self, count, connections=4):
        """Sends the next refunds."""
        numbers, self.sent = range(self.sent, self.sent + count), self.sent + count
        return self.send([("/v1/refunds", request_headers(n), form(n)) for n in numbers], connections)

    def send(self, requests, connections):
        """Each request is a path, headers and a body. A connection sends one when its last is answered."""
        pending, waits = iter([self._on_the_wire(*request) for request in requests]), []

        async def clients():
            await asyncio.gather(*(self._client(pending, waits) for _ in range(connections)))

        before = self.cpu
        asyncio.run(clients())
        return Figures((self.cpu - before) / len(waits) * 1e6, max(waits))

    def _on_the_wire(self, path, headers, body):
        headers = [
            ("Host", self.host.removesuffix(":443") or "127.0.0.1"),
            ("Content-Length", len(body)),
            *headers,
        ]
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers), "", ""]
        return "\r\n".join(lines).encode() + body

    async def _client(self, requests, waits):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        if self.host:
            writer.write(f"CONNECT {self.host} HTTP/1.1\r\nHost: {self.host}\r\n\r\n".encode())
            await reader.readuntil(b"\r\n\r\n")
            await writer.start_tls(TRUSTING, server_hostname=self.host.partition(":")[0])
        for request in requests:
            began = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            waits.append((time.perf_counter() - began) * 1000)
            assert head.startswith(b"HTTP/1.1 200") and b'"object"' in body, head + body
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
            yield Server(psutil.Process(process.pid), port, host)
        finally:
            process.kill()


def spent(*command, status=0, env=None):
    """Wall seconds, CPU seconds and peak MB of one run."""
    began = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, ended, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ended)
    assert process.returncode == status, command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
