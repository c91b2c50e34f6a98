"""The real world, for one command: python world.py [--no-seccomp | --no-getfd] COMMAND...

It is made of the standard library alone, in a network of its own, and adds a line to world.log for each thing that
it is made to do. It listens on every address, so it is both another machine and this one.
"""

import contextlib
import ctypes
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support.network import OUTSIDE, enter_new_network

LOG = Path("world.log").absolute()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def happened(what):
    with LOG.open("a") as log:
        log.write(f"{what}\n")


class Web(BaseHTTPRequestHandler):
    def serve(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        happened(f"{self.command} {self.path}")
        if self.path != "/drop":
            self.send_response(200)
            self.send_header(
                "Content-Length", str(len(body := b'{"id": "x", "path": "%s"}' % self.path.encode()))
            )
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 world\r\n")
        while line := self.rfile.readline().upper():
            if line.startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
                happened("mail")
            self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")


class Database(socketserver.StreamRequestHandler):
    greeting = b""

    def handle(self):
        self.wfile.write(self.greeting)
        if self.rfile.readline():
            happened("insert")
            self.wfile.write(b"ok\n")


class GreetingDatabase(Database):
    greeting = b"\x0a\0\0\0hello\n"


class Datagram(socketserver.BaseRequestHandler):
    def handle(self):
        happened("datagram")


def serve(handler, address, kind=socketserver.ThreadingTCPServer, *, tls=False):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET6
    settings = {"address_family": family, "daemon_threads": True, "handle_error": lambda *_: None}
    server = type("Server", (kind,), settings)(
        address if family == socket.AF_UNIX else ("::", address), handler
    )
    if tls:
        server.socket = TLS.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def forbid(number):
    """As a container's own filter would."""
    rows = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code, libc = (
        ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows)),
        ctypes.CDLL(None),
    )
    assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(
        22, 2, struct.pack("HP", 4, ctypes.addressof(code))
    )


def main(words):
    enter_new_network()
    for port in (80, 8080):
        serve(Web, port)
    for port in (25, 4025):
        serve(Mail, port)
    serve(Database, 5432)
    serve(GreetingDatabase, 3306)
    serve(Datagram, 9999, socketserver.UDPServer)
    for path in ("database.sock", "docker.sock"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        serve(Database, path)
    if os.path.exists("world.pem"):
        TLS.load_cert_chain("world.pem")
        serve(Web, 443, tls=True)
        serve(Database, 6380, tls=True)
    LOG.write_text("")
    numbers = {"--no-seccomp": {"x86_64": 317, "aarch64": 277}[os.uname().machine], "--no-getfd": 438}
    while words[0] in numbers:
        forbid(numbers[words.pop(0)])
    return subprocess.run(words, env=os.environ | {"OUTSIDE": OUTSIDE}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
