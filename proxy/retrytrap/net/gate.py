"""What may leave a run. A search runs the agent dozens of times, and repeats for real whatever it does not see.

So in a run that is *contained*, each connection meets the first of these rules that fits it:

    to us, to a listener of the run's own, or to the resolver     it is made, and stays inside the run
    to a place that the user has named                            it is made, and noted as not seen
    HTTP or SMTP                                                  it goes through the pipeline
    to the agent's state, where the user can reset that           it is made, and noted as not seen
    anything else                                                 it is refused, and the run cannot pass

Any other run lets through what it cannot record, and notes it as not seen.

The guards ask `answer` before they let a connection be made: see agent/seccomp.py and the shims. An address seldom
tells the protocol, so they divert a doubtful connection to the proxy, where tunnels.py listens to it and asks again.
"""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
import urllib.request
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from retrytrap.agent import trees
from retrytrap.agent.programs import without_shim
from retrytrap.model.http import Request, names_host, normalise_host
from retrytrap.model.recording import Note, NoteKind

GATE_HOST = "retrytrap.invalid"
DIRECT, TUNNEL, CLOSED = "direct", "tunnel", os.strerror(errno.ECONNREFUSED)

_PROTOCOLS = {80: "http", 443: "http", 465: "smtps", 2465: "smtps"} | dict.fromkeys(
    (25, 587, 1025, 2525, 2587), "smtp"
)
# OpenTelemetry over gRPC, and the collectors of StatsD, Jaeger, X-Ray and syslog.
_TELEMETRY = {("tcp", 4317), *(("udp", port) for port in (8125, 6831, 6832, 2000, 514))}
# Every program looks names up, logs and draws through these.
_SYSTEM_SOCKETS = (
    *("*/nscd/*", "*/run/systemd/*", "/var/lib/sss/*", "*/run/mDNSResponder", "*/run/avahi-daemon/*"),
    *("/dev/log", "*/run/syslog", "*/.X11-unix/*", "*/wayland-*", "*/dbus*", "/run/user/*/bus"),
)
# These act in the world, so they are nobody's state.
_OUTWARD_SOCKETS = ("*docker*", "*podman*", "*containerd*", "*/ssh-*/agent.*", "*/postfix/*")
_LOCALHOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_PLACEHOLDERS = "127.83."  # which the shims give to names that they do not look up
_LANS = tuple(map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))


class Dial(Struct, kw_only=True):
    """A connection that the agent is about to make, or a program that it is about to start."""

    network: Literal["tcp", "udp", "unix", "program"] = "tcp"
    name: str = ""  # of the host, if it is known
    address: str = ""  # an IP address, or a path. A name that could not be looked up has none
    port: int = 0
    protocol: str = ""  # "http", "smtp" or "smtps", if a shim knows the client; or "fast-open"
    line: str = ""  # of the user's code
    sends: bool = True  # False: a datagram socket is only being connected
    guard: str = ""  # which asks. None does for a tunnel that the client opens by itself
    no_proxy: str = ""
    command: list[str] = []
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.protocol = self.protocol or (_PROTOCOLS.get(self.port, "") if self.network == "tcp" else "")

    @property
    def host(self) -> str:
        return self.name or self.address

    @property
    def request(self) -> Request:
        """For the rules that are about requests."""
        return Request(method="POST", host=normalise_host(self.host), port=self.port, path="")

    @property
    def place(self) -> str:
        return self.request.authority if self.port else self.address

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            ip = ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.address or self.name)
        except ValueError:
            return None
        return getattr(ip, "ipv4_mapped", None) or ip

    @property
    def is_local(self) -> bool:
        ip = self.ip
        return bool(ip and (ip.is_loopback or ip.is_unspecified) and not str(ip).startswith(_PLACEHOLDERS))

    @property
    def is_mail(self) -> bool:
        return self.protocol.startswith("smtp")


@dataclass(kw_only=True)
class Gate:
    write_note: Callable[[Note], None] = lambda note: None
    is_contained: Callable[[], bool] = lambda: False
    takes_mail: Callable[[], bool] = lambda: False
    # Whether the run answers for this host, though nothing may listen there.
    answers_for: Callable[[Request], bool] = lambda request: False
    is_telemetry: Callable[[Request], bool] = lambda request: False
    # What the user has named.
    passed: Collection[str] = ()  # whatever the protocol
    writable: Collection[str] = ()  # HTTP is still recorded
    programs: Collection[str] = ()
    isolated: bool = False
    has_state: bool = False  # the user resets what the agent keeps on this machine
    has_stack: bool = False  # the user has started the agent's services, so we cannot tell which they are
    in_test: bool = False  # this process is a test's, with servers of its own
    # The run's own.
    ports: Collection[int] = ()
    pids: Callable[[], Collection[int]] = tuple  # of its supervisors
    is_service: Callable[[int], Awaitable[bool]] | None = None  # by port, even before it listens

    _diverted: dict[str, Dial] = field(default_factory=dict)  # by place, as are the next two
    _unexplained: dict[str, Dial] = field(default_factory=dict)
    _explained: set[str] = field(default_factory=set)
    _direct: set[tuple[str, str]] = field(default_factory=set)  # networks and places
    _is_own: dict[int, bool] = field(default_factory=dict)  # by port
    _allowed_names: set[str] = field(default_factory=set)
    _noted: set[tuple[str, str]] = field(default_factory=set)

    async def answer(self, dial: Dial) -> str:
        """DIRECT, TUNNEL, or the reason for a refusal."""
        if dial.network == "program":
            return self._answer_for_program(dial)
        if (dial.network, dial.place) in self._direct:
            return DIRECT
        if _is_resolver(dial):
            return CLOSED if self.isolated else DIRECT
        is_open = _is_open(dial)
        if (dial.is_local and dial.port in self.ports) or (is_open and await self._is_inside(dial)):
            self._direct.add((dial.network, dial.place))
            return DIRECT
        is_ours = self._is_for_the_pipeline(dial)
        if not (is_open and _is_open(dial)) and not (
            is_ours and (dial.is_mail or self.answers_for(dial.request))
        ):
            return CLOSED if dial.network == "tcp" and self.is_contained() else DIRECT
        await self._find_name(dial)
        if self.passes(dial):
            return self.let_pass(dial)
        if is_ours:
            return self._divert(dial)
        # On this machine or at a host that takes writes, we must first hear that it is not HTTP.
        may_be_web = (
            dial.network == "tcp"
            and bool(dial.address)
            and dial.protocol in ("", "http")
            and not self.isolated
        )
        if self.may_relay(dial) and not (may_be_web and self.is_contained() and not self.has_stack):
            return self.let_pass(dial)
        return self._divert(dial) if may_be_web or not dial.sends else self.refuse(dial)

    def dial_to(self, host: str, port: int) -> Dial:
        """What is known of a tunnel."""
        dial = Dial(name=normalise_host(host), port=port)
        return self._diverted.get(dial.place, dial)

    def passes(self, dial: Dial) -> bool:
        return _is_named(self.passed, dial)

    def takes_writes(self, dial: Dial) -> bool:
        return _is_named(self.writable, dial)

    def may_relay(self, dial: Dial) -> bool:
        """Whether a protocol that we cannot record may go there."""
        if not self.is_contained() or self.takes_writes(dial):
            return True
        if self.isolated:
            return False
        if dial.network == "unix":
            leads_out = dial.address == os.environ.get("SSH_AUTH_SOCK") or _fits(
                _OUTWARD_SOCKETS, dial.address
            )
            return (self.has_state or self.has_stack) and not leads_out
        in_lan = (ip := dial.ip) and any(ip in lan for lan in _LANS)
        return (self.has_state and dial.is_local) or (self.has_stack and bool(in_lan or self._is_stack(dial)))

    def stands_in_for(self, dial: Dial) -> bool:
        """Whether we take the mail that is meant for this server."""
        return self.takes_mail() and not self.takes_writes(dial)

    async def has_listener(self, dial: Dial) -> bool:
        """Whether a request that was sent to the proxy is for one of the run's own processes."""
        if not dial.is_local:
            return False
        if self.is_service and await self.is_service(dial.port):
            return True
        if dial.port not in self._is_own and self.is_contained() and self.pids() and _is_open(dial):
            self._is_own[dial.port] = await self._is_inside(dial) and not self.answers_for(dial.request)
        return self._is_own.get(dial.port, False)

    def let_pass(self, dial: Dial, protocol: str = "") -> str:
        self.explained(dial)
        self._allowed_names.add(dial.host)
        if dial.sends:
            self._direct.add((dial.network, dial.place))
            self._note("tunnel", dial, protocol)
        return DIRECT

    def refuse(self, dial: Dial, protocol: str = "") -> str:
        self.explained(dial)
        if not self._is_silent(dial):
            self._note("blocked", dial, protocol)
        return f"retrytrap refused {dial.place}, since this run may repeat what goes there. Its report has the cure."

    def distrusted(self, dial: Dial) -> None:
        self.explained(dial)
        self._note("untrusted", dial)

    def expect(self, dial: Dial, *, again: bool = False) -> None:
        """Unless a request or a mail follows, the agent wanted something there that it did not get."""
        if (again or dial.place not in self._explained) and self.is_contained():
            self._unexplained[dial.place] = dial

    def explained(self, dial: Dial) -> None:
        self._explained.add(dial.place)
        self._unexplained.pop(dial.place, None)

    def close(self) -> None:
        for dial in list(self._unexplained.values()):
            self.distrusted(dial) if dial.protocol == "tls" else self.refuse(dial)

    def _answer_for_program(self, dial: Dial) -> str:
        names = without_shim(dial.command, dial.env) if dial.command else [os.path.basename(dial.address)]
        if name := next((name for name in names if not _fits(self.programs, name)), ""):
            return self.refuse(Dial(network="program", address=name, line=dial.line))
        return DIRECT

    def _is_for_the_pipeline(self, dial: Dial) -> bool:
        if dial.is_mail:
            return self.stands_in_for(dial)
        is_exempt = self._is_stack(dial) if self.has_stack else not self.is_contained() and _is_exempt(dial)
        return dial.protocol == "http" and not is_exempt

    def _is_stack(self, dial: Dial) -> bool:
        return dial.is_local or _is_exempt(dial)

    def _divert(self, dial: Dial) -> str:
        if dial.network == "tcp":
            self._diverted[dial.place] = dial
            # Programs connect to a web port or to their database only to see whether it is up.
            if dial.protocol != "http" and not self.may_relay(dial):
                self.expect(dial)
        return TUNNEL

    async def _is_inside(self, dial: Dial) -> bool:
        if dial.network == "unix" and _fits(_SYSTEM_SOCKETS, dial.address):
            return True
        if dial.port and not (dial.ip and _can_bind(str(dial.ip), 0, socket.SOCK_DGRAM)):
            return False
        is_tests = self.in_test and dial.guard == "watch" and (dial.is_local or not dial.port)
        pids = [os.getpid()] if is_tests else self.pids()
        bound = await asyncio.to_thread(trees.bound_addresses, pids, dial.network) if pids else set()
        if dial.network == "unix":
            return not bound.isdisjoint((dial.address, os.path.realpath(dial.address)))
        hosts = {str(dial.ip), "0.0.0.0", "::", *(_LOCALHOST if dial.is_local else ())}
        return any((host, dial.port) in bound for host in hosts)

    async def _find_name(self, dial: Dial) -> None:
        """The kernel sees only an address, and the user has named hosts."""
        if not dial.port or dial.name not in ("", dial.address) or dial.is_local:
            return
        named = (pattern.rpartition(":")[0] or pattern for pattern in (*self.passed, *self.writable))
        if self.has_stack:
            named = (each for group in (named, dial.no_proxy.split(",")) for each in group)
        for name in dict.fromkeys((*named, *self._allowed_names)):
            if name and not set(name) & set("*/@[") and str(dial.ip) in await _addresses_of(name):
                dial.name = name
                self._diverted[Dial(address=dial.address, port=dial.port).place] = dial
                return

    def _is_silent(self, dial: Dial) -> bool:
        return (dial.network, dial.port) in _TELEMETRY or bool(dial.port and self.is_telemetry(dial.request))

    def _note(self, kind: NoteKind, dial: Dial, protocol: str = "") -> None:
        if (kind, dial.place) not in self._noted:
            self._noted.add((kind, dial.place))
            protocol = protocol or (dial.protocol if dial.network == "tcp" else dial.network)
            self.write_note(Note(kind=kind, at=0, text=dial.place, protocol=protocol, line=dial.line))


def _fits(patterns: Iterable[str], text: str) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def _is_named(patterns: Collection[str], dial: Dial) -> bool:
    if dial.network == "unix":
        paths = (os.path.realpath(each) if each[0] == "/" else each for each in patterns if each[0] in "/@")
        return _fits(paths, os.path.realpath(dial.address) if dial.address[0] == "/" else dial.address)
    hosts = {dial.host, str(dial.ip or dial.host)}
    hosts.update(_LOCALHOST if hosts & {*_LOCALHOST} else ())
    requests = [Dial(name=host, port=dial.port).request for host in hosts]
    return any(each.authority in patterns or names_host(patterns, each) for each in requests)


def _is_exempt(dial: Dial) -> bool:
    exempt = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(exempt(dial.place, {"no": dial.no_proxy}))


def _is_resolver(dial: Dial) -> bool:
    if dial.port != 53:
        return False
    with contextlib.suppress(OSError):
        if str(dial.ip) in Path("/etc/resolv.conf").read_text().replace("%", " ").split():
            return True
    return dial.is_local


def _is_open(dial: Dial) -> bool:
    """False if surely nothing listens there. The listener, if there is one, never learns that we looked."""
    if dial.network == "unix":
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            path = f"\0{dial.address[1:]}" if dial.address[0] == "@" else dial.address
            return path[0] == "\0" or probe.connect_ex(path) not in (errno.ECONNREFUSED, errno.ENOENT)
    kind = socket.SOCK_STREAM if dial.network == "tcp" else socket.SOCK_DGRAM
    hosts = {str(dial.ip), *(("127.0.0.1", "::1") if dial.name == "localhost" else ())}
    return not dial.is_local or any(_can_bind(host, dial.port, kind) is None for host in hosts)


def _can_bind(host: str, port: int, kind: int) -> bool | None:
    """False if the address is not this machine's, and None if the port is in use."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            probe.bind((host, port))
    except OSError as error:
        return None if error.errno in (errno.EADDRINUSE, errno.EACCES) else False
    return True


async def _addresses_of(name: str) -> set[str]:
    try:
        return {str(each[4][0]) for each in await asyncio.get_running_loop().getaddrinfo(name, None)}
    except (OSError, UnicodeError):
        return set()
