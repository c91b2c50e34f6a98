"""Where an outgoing request really goes: routes, a corporate proxy, and whom to trust there."""

import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import certifi

from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, names_host
from retrytrap.providers.stripe import is_stripe

_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_url(url: str, option: str) -> str:
    """The URL without a trailing slash."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "?" in url or "#" in url:
        raise InputError(f"{option}: this is not a base URL. Write one such as http://127.0.0.1:8420.")
    return url.rstrip("/")


@dataclass
class Routes:
    stripe: str = ""  # the base URL that answers for Stripe's hosts, if they do not themselves
    hosts: Mapping[str, str] = field(default_factory=dict)
    proxy: str = ""  # an upstream proxy. If empty, the environment's is used
    ca: Path | None = None
    own_ports: set[int] = field(default_factory=set)  # our listeners: sending there would loop
    # Read at once, since a test may go on to point the variables at us.
    _environment_proxies: dict[str, str] = field(default_factory=urllib.request.getproxies_environment)

    def base_for(self, request: Request) -> str:
        """The base URL that stands in for the request's host, or ""."""
        # The longest first, so that host:port wins over host.
        for pattern in sorted(self.hosts, key=len, reverse=True):
            if names_host([pattern], request):
                return self.hosts[pattern]
        return self.stripe if is_stripe(request.host) else ""

    def has_stand_in(self, request: Request) -> bool:
        """Whether the request is routed to a stand-in, and not to Stripe or to the remote host itself."""
        host = urlsplit(self.base_for(request)).hostname or ""
        return bool(host) and not is_stripe(host) and (host != request.host or is_loopback(host))

    def is_ours(self, host: str, port: int | None) -> bool:
        return port in self.own_ports and (is_loopback(host) or host == "0.0.0.0")

    def proxy_for(self, scheme: str, host: str, *, routed: bool = False) -> SplitResult | None:
        url = self.proxy
        if not url:
            proxies = self._environment_proxies
            url = proxies.get(scheme) or proxies.get("all") or ""
            if not url or (routed and is_loopback(host)):
                return None
            if urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
                return None
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        return None if self.is_ours(proxy.hostname or "", proxy.port) else proxy

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """A context that verifies against the system's roots, certifi's, the environment's and --upstream-ca."""
        context = ssl.create_default_context()
        # Python 3.13's strict mode refuses many private authorities that every other client accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        inherited = {os.environ.get(name, "") for name in _TRUST_VARIABLES}
        for path in [
            certifi.where(),
            *filter(os.path.isfile, inherited),
            *([str(self.ca)] if self.ca else []),
        ]:
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise InputError(f"{path}: cannot read certificates ({error}). Name a PEM file.") from None
        return context
