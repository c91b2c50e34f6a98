"""Sends this process's own requests through the proxy, for the length of one test.

Variables reach only the clients that are made from now on. One that a module made when it was imported has chosen
its route and its roots already, so sockets and TLS are patched beneath it too.
"""

import importlib.util
import os
import socket
import ssl
import threading
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from retrytrap.agent import shims
from retrytrap.net.routes import is_loopback
from retrytrap.run.loops import THREAD_NAME

_WEB_PORTS = ("80", "443", "http", "https")
# Proxies that a client may have kept: the user's own, and those of earlier tests.
_KEPT_PROXIES: set[tuple[str | None, int | None]] = set()


def intercept(env: Mapping[str, str], patch: pytest.MonkeyPatch) -> None:
    """`env` is what an agent gets. Every change is made through `patch`, which undoes it."""
    ours = urlsplit(env["RETRYTRAP_PROXY"])
    proxies = urllib.request.getproxies_environment()
    for url in (ours.geturl(), *(url for scheme, url in proxies.items() if scheme != "no")):
        address = urlsplit(url if "://" in url else f"http://{url}")
        _KEPT_PROXIES.add((address.hostname, address.port))
    for name, value in env.items():
        if os.environ.get(name) != value:
            patch.setenv(name, value)

    # The shim patches in place, so what it will replace is first handed to `patch`.
    shim = _load_shim("sitecustomize")
    direct: set[str] = set()  # hosts that were dialled for another protocol, such as a database's
    _divert_sockets(env, direct, patch)
    _trust_our_authority(env["RETRYTRAP_CA_BUNDLE"], direct, patch)
    if aiohttp := _module("aiohttp"):
        patch.setitem(aiohttp.ClientSession.__init__.__kwdefaults__, "trust_env", True)
    if connection := _module("urllib3.connection"):
        patch.setattr(connection.HTTPConnection, "getresponse", connection.HTTPConnection.getresponse)
        shim.patch_urllib3(connection)
    if stripe := _module("stripe"):
        patch.setattr(stripe, "ca_bundle_path", env["RETRYTRAP_CA_BUNDLE"], raising=False)


def _divert_sockets(env: Mapping[str, str], direct: set[str], patch: pytest.MonkeyPatch) -> None:
    guard = _load_shim("retrytrap_guard")
    proxy = guard.Proxy(env)
    ask = proxy.ask

    def ask_and_remember(**question: Any) -> str:
        if (way := ask(**question)) == "direct":
            direct.add(question.get("name", ""))
        return str(way)

    def to_our_proxy(address: Any) -> Any:
        is_kept = isinstance(address, tuple) and address[:2] in _KEPT_PROXIES
        return (proxy.host, proxy.port) if is_kept and not _is_the_proxy_itself() else address

    proxy.ask = ask_and_remember
    proxy.answers_for = lambda name, port: str(port) in _WEB_PORTS and not is_loopback(name)
    guard.patch_socket(socket, proxy, patch.setattr, _is_the_proxy_itself)
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        return resolve(
            *to_our_proxy((host.decode() if isinstance(host, bytes) else host, port)), *args, **kwargs
        )

    patch.setattr(socket, "getaddrinfo", getaddrinfo)
    patch.setattr(socket.socket, "connect", lambda sock, address: connect(sock, to_our_proxy(address)))


def _trust_our_authority(bundle: str, direct: set[str], patch: pytest.MonkeyPatch) -> None:
    """A root cannot be taken out of a client's context again, so ours is used in its place. It verifies too."""
    ours = ssl.create_default_context(cafile=bundle)

    def replace(name: str) -> None:
        wrap = getattr(ssl.SSLContext, name)

        def wrap_with_ours(context: ssl.SSLContext, *args: Any, **kwargs: Any) -> Any:
            host = kwargs.get("server_hostname") or next(
                (each for each in args if isinstance(each, str | bytes)), ""
            )
            host = host.decode() if isinstance(host, bytes) else host
            is_diverted = host and host not in direct and not is_loopback(host) and not _is_the_proxy_itself()
            return wrap(ours if is_diverted else context, *args, **kwargs)

        patch.setattr(ssl.SSLContext, name, wrap_with_ours)

    replace("wrap_socket")
    replace("wrap_bio")


def _is_the_proxy_itself() -> bool:
    return threading.current_thread().name.startswith(THREAD_NAME)


def _load_shim(name: str) -> Any:
    """A copy of its own, which reads the variables as they are now."""
    path = Path(shims.__file__).with_name("files") / f"{name}.py"
    spec = importlib.util.spec_from_file_location("retrytrap_shim", path)
    assert spec and spec.loader
    spec.loader.exec_module(shim := importlib.util.module_from_spec(spec))
    return shim


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
