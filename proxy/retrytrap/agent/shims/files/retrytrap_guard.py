"""Asks retrytrap what is to become of each connection, and does as it says. net/gate.py has the rules.

It runs in the agent's Python, 3.7 or later. The kernel's guard, in agent/seccomp.py, asks through it too.
"""

from __future__ import annotations

import _socket
import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

HTTP_CLIENTS = ("http.client", "httplib2", "urllib3.", "httpcore.", "aiohttp.")
MAIL_CLIENTS = ("smtplib", "aiosmtplib.")
SECONDS = 30
MOST_SIGNALS = 1000


class Proxy:
    """retrytrap, as an agent's environment describes it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.guard = environ.get("RETRYTRAP_GUARD", "")
        self.no_proxy = environ.get("no_proxy", "")
        self.apis = environ.get("RETRYTRAP_HOSTS", "").split()
        self.login, self.host, self.port = parts_of(environ["RETRYTRAP_PROXY"])
        self.ports = self.port, parts_of(environ.get("RETRYTRAP_DIRECT") or environ["RETRYTRAP_PROXY"])[2]

    def is_at(self, host: str, port: int) -> bool:
        return port in self.ports and host in (self.host, "127.0.0.1", "::ffff:127.0.0.1", "localhost")

    def answers_for(self, name: str, port: object) -> bool:
        """Whether the host is Stripe's or a described API's, whose names need no look-up."""
        if str(port) in ("80", "443", "http", "https"):
            from fnmatch import fnmatchcase

            if any(fnmatchcase(name, pattern) for pattern in self.apis):
                return True
        return f".{name}".endswith(".stripe.com")

    def ask(self, **question: object) -> str:
        """Returns "direct", "tunnel", or the reason for a refusal."""
        import json

        body = json.dumps({**question, "guard": self.guard, "no_proxy": self.no_proxy})
        sock = _socket.socket(_socket.AF_INET6 if ":" in self.host else _socket.AF_INET)
        try:
            sock.settimeout(SECONDS)
            self._send(sock, f"POST http://retrytrap.invalid/ HTTP/1.0\r\nContent-Length: {len(body)}", body)
            answer = b"".join(iter(lambda: sock.recv(4096), b""))
        finally:
            sock.close()
        return answer.partition(b"\r\n\r\n")[2].decode()

    def open_tunnel(self, sock: Any, host: str, port: int) -> None:
        """Blocks, even under asyncio: the proxy answers without dialling anyone."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        timeout, answer = sock.gettimeout(), b""
        sock.settimeout(SECONDS)
        try:
            self._send(sock, f"CONNECT {target} HTTP/1.1\r\nHost: {target}")
            while not answer.endswith(b"\r\n\r\n"):
                byte = _socket.socket.recv(sock, 1)
                if not byte:
                    break
                answer += byte
        finally:
            sock.settimeout(timeout)
        if answer.split()[1:2] != [b"200"]:
            raise refusal(f"retrytrap's proxy refused a tunnel to {target}: {answer[:40]!r}")

    def _send(self, sock: Any, head: str, body: str = "") -> None:
        host = self.host
        if sock.family == _socket.AF_INET6 and ":" not in host:
            sock.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
            host = f"::ffff:{_socket.gethostbyname(host)}"
        if self.login:
            from base64 import b64encode
            from urllib.parse import unquote

            head += f"\r\nProxy-Authorization: Basic {b64encode(unquote(self.login).encode()).decode()}"
        # Through the base class, which is not patched and has no TLS.
        connect_surely(_socket.socket.connect, sock, (host, self.port))
        _socket.socket.sendall(sock, f"{head}\r\n\r\n{body}".encode())


def connect_surely(connect: Any, sock: Any, address: Any) -> None:
    """Connects, and tries again if a signal interrupts.

    A signal can cancel a call that waits for the kernel's guard, and Python would assume that it was under way.
    """
    for _ in range(MOST_SIGNALS):
        try:
            connect(sock, address)
        except InterruptedError:
            continue
        try:
            sock.getpeername()
        except OSError as error:
            # A socket that was reset at once has no peer either, but it has a pending error.
            if error.errno == errno.ENOTCONN and sock.type == _socket.SOCK_STREAM:
                pending = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)
                if pending:
                    raise OSError(pending, os.strerror(pending)) from None
                continue
        return


def parts_of(url: str) -> tuple[str, str, int]:
    """Splits a URL into login, host and port. Importing urllib for this would slow every start of the agent."""
    login, _, place = url.split("/")[2].rpartition("@")
    host, _, port = place.rpartition(":")
    return login, host.strip("[]"), int(port)


def refusal(reason: str) -> OSError:
    return ConnectionRefusedError(errno.ECONNREFUSED, reason)


def way_of(proxy: Proxy, **question: object) -> str:
    """Asks about a connection, adding the protocol and line that the call stack shows. Raises if it is refused."""
    if not proxy.guard:
        return "direct"
    site = "retrytrap_sites" in sys.modules and sys.modules["retrytrap_sites"].handed_on()
    try:
        way = proxy.ask(
            **question, protocol=protocol_of_caller(), line=site.line.split("\t")[0] if site else ""
        )
    except ConnectionRefusedError:
        return "direct"  # `serve` has ended, and the agent is still running
    if way not in ("direct", "tunnel"):
        raise refusal(way)
    return way


def protocol_of_caller() -> str:
    frame: Any = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(HTTP_CLIENTS):
            return "http"
        if module.startswith(MAIL_CLIENTS):
            client = frame.f_locals.get("self")
            is_ssl = any(each.__name__ == "SMTP_SSL" for each in type(client).__mro__)
            return "smtps" if is_ssl or getattr(client, "use_tls", False) else "smtp"
        frame = frame.f_back
    return ""


def patch_socket(
    socket: Any,
    proxy: Proxy,
    patch: Callable[[Any, str, Any], None] = setattr,
    is_exempt: Callable[[], bool] = lambda: False,
) -> None:
    """Catches clients that dial by themselves. A name that is not looked up gets a placeholder address."""
    resolve, connect_directly, send_directly = socket.getaddrinfo, socket.socket.connect, socket.socket.sendto
    names: dict[str, str] = {}  # by address
    placeholders: dict[str, str] = {}  # by name
    may_send_to: set[object] = set()

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        if not host or is_exempt():
            return resolve(host, port, *args, **kwargs)
        name = name_of(host)
        if not proxy.answers_for(name, port):
            try:
                found = resolve(host, port, *args, **kwargs)
            except socket.gaierror:
                # With no network, we can still answer for a web or mail server.
                is_numeric = (args[3] if args[3:] else kwargs.get("flags", 0)) & socket.AI_NUMERICHOST
                if is_numeric or not is_tunnelled(name, port):
                    raise
            else:
                names.update((each[4][0], name) for each in found)
                return found
        number = len(placeholders) + 1
        address = placeholders.setdefault(name, f"127.83.{84 + number // 256}.{number % 256}")
        names[address] = name
        return resolve(address, port, socket.AF_INET, socket.SOCK_STREAM)

    def is_tunnelled(name: str, port: object) -> bool:
        try:
            number = int(str(port)) if str(port).isdigit() else 0
            return bool(number) and way_of(proxy, network="tcp", name=name, port=number) == "tunnel"
        except ConnectionRefusedError:
            return False

    def question_about(sock: Any, address: Any) -> dict[str, Any] | None:
        if is_exempt():
            return None
        if sock.family == socket.AF_UNIX:
            path = os.fsdecode(address)
            path = f"@{path[1:]}" if path.startswith("\0") else os.path.abspath(path)
            return {"network": "unix", "address": path}
        if sock.family not in (socket.AF_INET, socket.AF_INET6) or not isinstance(address, tuple):
            return None
        host, port = name_of(address[0] or "0.0.0.0"), address[1]
        name = names.get(host, host)
        if proxy.is_at(name, port):
            return None
        if host not in names:
            host = getaddrinfo(host, port, sock.family)[0][4][0]
        network = "tcp" if sock.type == socket.SOCK_STREAM else "udp"
        is_known = host != placeholders.get(name)
        return {"network": network, "name": name, "address": host if is_known else "", "port": port}

    def connect(self: Any, address: Any) -> None:
        question = question_about(self, address)
        # Connecting a UDP socket sends nothing, and is how a program finds its own address.
        if not question or question["network"] == "udp":
            return connect_surely(connect_directly, self, address)
        is_api = question["network"] == "tcp" and proxy.answers_for(question["name"], question["port"])
        if is_api or way_of(proxy, **question) == "tunnel":
            return proxy.open_tunnel(self, question["name"], question["port"])
        connect_surely(connect_directly, self, address)

    def connect_ex(self: Any, address: Any) -> int:
        try:
            connect(self, address)
        except socket.gaierror:
            raise
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def sendto(self: Any, *args: Any) -> Any:
        if args[1:] and self.type != socket.SOCK_STREAM and repr(args[-1]) not in may_send_to:
            question = question_about(self, args[-1])
            if question:
                way_of(proxy, **question)
                may_send_to.add(repr(args[-1]))
        return send_directly(self, *args)

    patch(socket, "getaddrinfo", getaddrinfo)
    for method in (connect, connect_ex, sendto):
        patch(socket.socket, method.__name__, method)


def name_of(host: object) -> str:
    return (host.decode("latin-1") if isinstance(host, bytes) else str(host)).rstrip(".").lower()


def guard_programs(proxy: Proxy) -> None:
    """Where the kernel does not guard them, children may run only if they get a shim too."""

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if proxy.guard != "shims":  # a test's process is guarded only during a trial
            return
        if event == "os.system":
            command, env = ["sh", "-c", args[0]], None
        elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
            words = [args[1]] if isinstance(args[1], (str, bytes, os.PathLike)) else list(args[1])
            command, env = [args[0] or words[0], *words[1:]], args[-1]
        else:
            return
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in (env or {}).items()}
        variables = dict(os.environ) if env is None else variables
        way_of(proxy, network="program", command=list(map(os.fsdecode, command)), env=variables)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(on_event)
