"""Sends this process's own requests through the proxy.

Variables reach only the clients that are made from now on. One that a module made when it was imported has chosen
its route and its roots already, so sockets and TLS are patched beneath it too.
"""

from __future__ import annotations

import functools
import importlib.util
import ipaddress
import os
import socket
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

SHIMS = Path(__file__).parents[1] / "agent" / "shims" / "files"

_WEB_PORTS = ("80", "443", "http", "https")
# Proxies that a client may have kept: the user's own, and those of earlier tests.
_KEPT_PROXIES: set[tuple[str | None, int | None]] = set()


class Interception:
    """`env` is what an agent gets. Every change is made through a `MonkeyPatch`, which undoes it."""

    def __init__(self, env: Mapping[str, str], is_exempt: Callable[[], bool] = lambda: False) -> None:
        self.guard = load_shim("retrytrap_guard")
        self.proxy = self.guard.Proxy(env)
        self._bundle, self._is_exempt = env["RETRYTRAP_CA_BUNDLE"], is_exempt
        self._takes_all = True  # or else only Stripe's hosts
        self._direct: set[str] = set()  # hosts that were dialled for another protocol, such as a database's
        self._patches: dict[tuple[Any, str], Any] = {}
        proxies = urllib.request.getproxies_environment()
        for url in (env["RETRYTRAP_PROXY"], *(url for scheme, url in proxies.items() if scheme != "no")):
            address = urlsplit(url if "://" in url else f"http://{url}")
            _KEPT_PROXIES.add((address.hostname, address.port))
        self._divert_sockets()
        self._trust_our_authority("wrap_socket")
        self._trust_our_authority("wrap_bio")

    def apply(self, env: Mapping[str, str], patch: pytest.MonkeyPatch) -> None:
        self._patch_sockets(patch, env["RETRYTRAP_GUARD"], takes_all=True)
        for name, value in env.items():
            if os.environ.get(name) != value:
                patch.setenv(name, value)
        if aiohttp := _module("aiohttp"):
            patch.setitem(aiohttp.ClientSession.__init__.__kwdefaults__, "trust_env", True)
        if connection := _module("urllib3.connection"):
            # The shim patches in place, so what it will replace is first handed to `patch`.
            patch.setattr(connection.HTTPConnection, "getresponse", connection.HTTPConnection.getresponse)
            load_shim("sitecustomize").patch_urllib3(connection)
        if stripe := _module("stripe"):
            patch.setattr(stripe, "ca_bundle_path", env["RETRYTRAP_CA"], raising=False)

    def apply_to_stripe(self, patch: pytest.MonkeyPatch) -> None:
        self._patch_sockets(patch, "", takes_all=False)
        proxies = urllib.request.getproxies_environment()
        if proxies.keys() - {"no"} and "stripe.com" not in proxies.get("no", ""):
            for name in "no_proxy", "NO_PROXY":
                patch.setenv(name, ",".join(filter(None, (proxies.get("no"), "stripe.com"))))

    def _patch_sockets(self, patch: pytest.MonkeyPatch, guard: str, *, takes_all: bool) -> None:
        patch.setattr(self.proxy, "guard", guard)
        patch.setattr(self, "_takes_all", takes_all)
        for (owner, name), value in self._patches.items():
            patch.setattr(owner, name, value)

    def _takes(self, host: str) -> bool:
        return not _is_loopback(host) if self._takes_all else f".{host}".endswith(".stripe.com")

    def _divert_sockets(self) -> None:
        proxy, patches, ask = self.proxy, self._patches, self.proxy.ask

        def ask_and_remember(**question: Any) -> str:
            if (way := ask(**question)) == "direct":
                self._direct.add(question.get("name", ""))
            return str(way)

        def to_our_proxy(address: Any) -> Any:
            is_kept = self._takes_all and isinstance(address, tuple) and address[:2] in _KEPT_PROXIES
            return (proxy.host, proxy.port) if is_kept and not self._is_exempt() else address

        def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
            return resolve(
                *to_our_proxy((host.decode() if isinstance(host, bytes) else host, port)), *args, **kwargs
            )

        proxy.ask, proxy.guard = ask_and_remember, ""
        proxy.answers_for = lambda name, port: str(port) in _WEB_PORTS and self._takes(name)
        self.guard.patch_socket(
            socket, proxy, lambda owner, name, value: patches.update({(owner, name): value}), self._is_exempt
        )
        resolve, connect = patches[socket, "getaddrinfo"], patches[socket.socket, "connect"]
        patches[socket, "getaddrinfo"] = getaddrinfo
        patches[socket.socket, "connect"] = lambda sock, address: connect(sock, to_our_proxy(address))

    def _trust_our_authority(self, method: str) -> None:
        """A root cannot be taken out of a client's context again, so ours is used in its place. It verifies too."""
        wrap = getattr(ssl.SSLContext, method)

        def wrap_with_ours(context: ssl.SSLContext, *args: Any, **kwargs: Any) -> Any:
            host = kwargs.get("server_hostname") or next(
                (each for each in args if isinstance(each, (str, bytes))), ""
            )
            host = host.decode() if isinstance(host, bytes) else host
            is_diverted = host and host not in self._direct and self._takes(host) and not self._is_exempt()
            return wrap(_context_of(self._bundle) if is_diverted else context, *args, **kwargs)

        self._patches[ssl.SSLContext, method] = wrap_with_ours


@functools.lru_cache(maxsize=1)
def _context_of(bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache
def load_shim(name: str) -> Any:
    """A copy of its own, which patches nothing by itself."""
    spec = importlib.util.spec_from_file_location("retrytrap_shim", SHIMS / f"{name}.py")
    assert spec and spec.loader
    shim = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(shim)
    return shim


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
