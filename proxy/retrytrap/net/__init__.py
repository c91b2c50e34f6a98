"""Sockets: the only user of mitmproxy and aiohttp."""

import warnings

# What mitmproxy's libraries say as they load is nothing that a user can mend, and would fail `pytest -W error`.
with warnings.catch_warnings(action="ignore"):
    import mitmproxy.master  # noqa: F401
