"""Sockets: the only user of mitmproxy and aiohttp."""

import importlib
import importlib.util
import sys
import warnings

_ADDONS = "mitmproxy.addons"


def _import_mitmproxy() -> None:
    """Imports only the three addons that we need. Their package would load Flask and LDAP too, and slow each start."""
    spec = None if _ADDONS in sys.modules else importlib.util.find_spec(_ADDONS)
    if spec:
        sys.modules[_ADDONS] = importlib.util.module_from_spec(spec)
    try:
        for name in ("core", "proxyserver", "tlsconfig"):
            importlib.import_module(f"{_ADDONS}.{name}")
        importlib.import_module("mitmproxy.master")
    finally:
        if spec:
            del sys.modules[_ADDONS]  # so that any other user in this process gets the whole package


# What mitmproxy's libraries say as they load is nothing that a user can fix, and would fail `pytest -W error`.
with warnings.catch_warnings(action="ignore"):
    _import_mitmproxy()
