"""Sockets: the only user of mitmproxy and aiohttp."""
