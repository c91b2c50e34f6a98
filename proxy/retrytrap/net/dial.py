"""Describes a connection for the gate, and finds out what this machine can tell of where it leads."""

import contextlib
import errno
import ipaddress
import os
import re
import socket
import sys
import urllib.request
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from retrytrap.agent import trees
from retrytrap.model.http import Request, names_host, normalise_host

_PROTOCOLS = {80: "http", 443: "http", 465: "smtps", 2465: "smtps"} | dict.fromkeys(
    (25, 587, 1025, 2525, 2587), "smtp"
)
_LOCALHOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_PLACEHOLDERS = "127.83."  # the shims give addresses with this prefix to names that they do not look up
_LANS = tuple(map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))


class Dial(Struct, kw_only=True):
    """A connection that the agent is about to make, or a program that it is about to start."""

    network: Literal["tcp", "udp", "unix", "program"] = "tcp"
    name: str = ""  # the host's name, if it is known
    address: str = ""  # an IP address, or a path. A name that could not be looked up has none
    port: int = 0
    protocol: str = ""  # "http", "smtp" or "smtps", if a shim knows the client; or "fast-open"
    line: str = ""  # the line of the user's code that connects
    sends: bool = True  # False if a datagram socket is only being connected
    guard: str = ""  # the guard that asks, or "" for a tunnel that the client opens by itself
    no_proxy: str = ""
    command: list[str] = []
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        # The JVM dials IPv4 addresses in this form.
        self.name, self.address = (
            re.sub(r"^::ffff:(?=\d+\.)", "", each) for each in (self.name, self.address)
        )
        self.protocol = self.protocol or (_PROTOCOLS.get(self.port, "") if self.network == "tcp" else "")

    @property
    def host(self) -> str:
        return self.name or self.address

    @property
    def request(self) -> Request:
        """A request to this place, for the rules that match requests by host."""
        return Request(method="POST", host=normalise_host(self.host), port=self.port, path="")

    @property
    def place(self) -> str:
        return self.request.authority if self.port else self.address

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(
                "127.0.0.1" if self.host == "localhost" else self.address or self.name
            )
        except ValueError:
            return None

    @property
    def is_local(self) -> bool:
        ip = self.ip
        return bool(ip and (ip.is_loopback or ip.is_unspecified) and not str(ip).startswith(_PLACEHOLDERS))

    @property
    def is_mail(self) -> bool:
        return self.protocol.startswith("smtp")

    @property
    def is_in_lan(self) -> bool:
        return (ip := self.ip) is not None and any(ip in lan for lan in _LANS)

    @property
    def is_in_no_proxy(self) -> bool:
        bypasses = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        return bool(bypasses(self.place, {"no": self.no_proxy}))

    def is_named_by(self, patterns: Collection[str]) -> bool:
        if self.network == "unix":
            return any(fnmatchcase(_real(self.address), _real(each)) for each in patterns if each[0] in "/@")
        hosts = {self.host, str(self.ip or self.host)}
        hosts.update(_LOCALHOST if hosts & {*_LOCALHOST} else ())
        requests = [Dial(name=host, port=self.port).request for host in hosts]
        return any(each.authority in patterns or names_host(patterns, each) for each in requests)

    def is_to_resolver(self) -> bool:
        if self.port != 53:
            return False
        with contextlib.suppress(OSError):
            if str(self.ip) in Path("/etc/resolv.conf").read_text().replace("%", " ").split():
                return True
        return self.is_local

    def is_open(self) -> bool:
        """Whether something may listen there. This makes no connection, so a listener does not notice."""
        if self.network == "unix":
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
                is_abstract = self.address.startswith("@")
                return is_abstract or probe.connect_ex(self.address) not in (errno.ECONNREFUSED, errno.ENOENT)
        if not self.is_local:
            return True
        hosts = {str(self.ip), *(("127.0.0.1", "::1") if self.name == "localhost" else ())}
        # Except on Linux, a socket can be bound beside one that listens on every address.
        hosts.update(() if sys.platform == "linux" else ("0.0.0.0", "::"))
        kind = socket.SOCK_STREAM if self.network == "tcp" else socket.SOCK_DGRAM
        return any(_bind_error(host, self.port, kind) in (errno.EADDRINUSE, errno.EACCES) for host in hosts)

    def is_to_listener_of(self, pids: Collection[int]) -> bool:
        """Whether one of these processes, or a descendant of one, listens there. This is slow."""
        if self.network == "unix":
            return _real(self.address) in trees.bound_addresses(pids, "unix")
        if not self.ip or _bind_error(str(self.ip), 0, socket.SOCK_DGRAM):
            return False  # it is another machine's address
        hosts = {str(self.ip), "0.0.0.0", "::", *(_LOCALHOST if self.is_local else ())}
        return not trees.bound_addresses(pids, self.network).isdisjoint((host, self.port) for host in hosts)


def _real(path: str) -> str:
    return path if path.startswith("@") else os.path.realpath(path)


def _bind_error(host: str, port: int, kind: int) -> int | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            probe.bind((host, port))
    except OSError as error:
        return error.errno
    return None
