"""Sends a Python agent through retrytrap's proxy, then loads the sitecustomize that this one hides.

It runs in the agent's Python, 3.7 or later, so it uses the standard library alone.
Each module is patched when the agent imports it, and none is imported early.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would cost more than all the rest
if TYPE_CHECKING:
    from typing import Any

PROXY = os.environ.get("RETRYTRAP_PROXY", "")
CA = os.environ.get("RETRYTRAP_CA", "")
BUNDLE = os.environ.get("RETRYTRAP_CA_BUNDLE", "")
HOSTS = os.environ.get("RETRYTRAP_HOSTS", "").split()


def patch_stripe(stripe: Any) -> None:
    """The SDK trusts only its own bundle, and its pycurl back end does not go through `ssl`.

    Stripe's hosts always come to us, and to load the public roots too would slow each of its connections.
    """
    if hasattr(stripe, "ca_bundle_path"):
        stripe.ca_bundle_path = CA


def patch_ssl(ssl: Any) -> None:
    """A client that names its own roots, such as certifi's, trusts our CA as well."""
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(self: Any, *args: Any, **kwargs: Any) -> None:
        load(self, *args, **kwargs)
        load(self, CA)

    ssl.SSLContext.load_verify_locations = load_verify_locations


def patch_aiohttp(aiohttp: Any) -> None:
    """aiohttp ignores the proxy variables unless it is told otherwise."""
    defaults = aiohttp.ClientSession.__init__.__kwdefaults__
    if defaults:
        defaults["trust_env"] = True


def patch_pycurl(pycurl: Any) -> None:
    """libcurl obeys the proxy variables, but not those that name a bundle."""

    def init(self: Any) -> None:
        plain.__init__(self)
        self.setopt(pycurl.CAINFO, BUNDLE)

    plain = pycurl.Curl
    pycurl.Curl = type("Curl", (plain,), {"__init__": init})


def patch_urllib3(connection: Any) -> None:
    """Behind a proxy, urllib3 2 takes a dropped answer for a failure to connect, and so resends even a POST."""
    getresponse = connection.HTTPConnection.getresponse

    def getresponse_of_sent(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return getresponse(self, *args, **kwargs)
        except Exception:
            self._has_connected_to_proxy = True
            raise

    connection.HTTPConnection.getresponse = getresponse_of_sent


def patch_socket(socket: Any) -> None:
    """Catches clients that dial an API themselves: http.client, bare urllib3, httpx with its own transport.

    Its names resolve to placeholder loopback addresses, and connecting to one opens a tunnel.
    """
    resolve, connect_directly = socket.getaddrinfo, socket.socket.connect
    placeholders: dict[str, str] = {}

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        name = api_name(host, port)
        if not name:
            return resolve(host, port, *args, **kwargs)
        address = placeholders.setdefault(name, f"127.83.84.{len(placeholders) + 1}")
        return resolve(address, port, socket.AF_INET, socket.SOCK_STREAM)

    def connect(self: Any, address: Any) -> None:
        host, port = address[:2] if isinstance(address, tuple) and len(address) > 1 else (None, None)
        name = next((name for name, ip in list(placeholders.items()) if ip == host), api_name(host, port))
        if name:
            open_tunnel(self, connect_directly, f"{name}:{port}")
        else:
            connect_directly(self, address)

    socket.getaddrinfo, socket.socket.connect = getaddrinfo, connect


def api_name(host: object, port: object) -> str:
    """The host's name if it is Stripe's or a described API's, else ""."""
    text = host.decode("latin-1") if isinstance(host, bytes) else str(host)
    name = text.rstrip(".").lower()
    if str(port) in ("80", "443", "http", "https"):
        from fnmatch import fnmatchcase

        if any(fnmatchcase(name, pattern) for pattern in HOSTS):
            return name
    return name if f".{name}".endswith(".stripe.com") else ""


def open_tunnel(sock: Any, connect: Any, target: str) -> None:
    """Blocks, even under asyncio: the proxy answers without dialling anyone."""
    import base64
    import socket
    from urllib.parse import unquote, urlsplit

    proxy = urlsplit(PROXY)
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.password:
        login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
        head += f"Proxy-Authorization: Basic {login}\r\n"
    timeout = sock.gettimeout()
    sock.settimeout(30)
    try:
        connect(sock, (proxy.hostname, proxy.port))
        # Through the base class, since a TLS socket has not shaken hands yet.
        socket.socket.sendall(sock, f"{head}\r\n".encode())
        answer = b""
        while not answer.endswith(b"\r\n\r\n"):
            byte = socket.socket.recv(sock, 1)
            if not byte:
                break
            answer += byte
    finally:
        sock.settimeout(timeout)
    if answer.split()[1:2] != [b"200"]:
        raise ConnectionRefusedError(f"retrytrap's proxy refused a tunnel to {target}: {answer[:40]!r}")


PATCHES = {
    "aiohttp": patch_aiohttp,
    "pycurl": patch_pycurl,
    "socket": patch_socket,
    "ssl": patch_ssl,
    "stripe": patch_stripe,
    "urllib3.connection": patch_urllib3,
}


class PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        # The agent may have a module of its own under one of these names.
        try:  # noqa: SIM105 (contextlib is slow to import)
            PATCHES[module.__name__](module)
        except AttributeError:
            pass


class PatchingFinder:
    def __init__(self) -> None:
        self.finding: set[str] = set()  # other import hooks ask every finder in turn, and so call us back

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in PATCHES or name in self.finding:
            return None
        self.finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def load_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        sys.path.insert(0, here)  # some programs build their children's PYTHONPATH from sys.path


if __name__ == "sitecustomize":
    if PROXY:
        if os.environ.get("RETRYTRAP_SITES"):
            try:  # noqa: SIM105
                PATCHES.update(__import__("retrytrap_sites").PATCHES)
            except (ImportError, OSError, AttributeError):  # the agent works without its lines
                pass
        sys.meta_path.insert(0, PatchingFinder())
        for imported in PATCHES.keys() & sys.modules.keys():  # by a .pth file
            PATCHES[imported](sys.modules[imported])
    load_hidden_sitecustomize()
