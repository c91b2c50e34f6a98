"""Finds the mocks by which a suite keeps its tests away from Stripe, since they keep them from the twin too."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

from .memory import Variable, is_test_file

# These libraries answer for every host, by replacing one of the functions below.
_LIBRARIES = (
    "responses",
    "requests_mock",
    "respx",
    "pytest_httpx",
    "vcr",
    "httpretty",
    "pook",
    "aioresponses",
)
_SENDERS = (
    ("requests.adapters", "HTTPAdapter.send"),
    ("requests.sessions", "Session.send"),
    ("http.client", "HTTPSConnection.__init__"),
    ("httpx", "HTTPTransport.handle_request"),
    ("httpcore", "ConnectionPool.handle_request"),
    ("aiohttp", "ClientSession._request"),
    ("socket", "socket.connect"),
)


class Mocks:
    def __init__(self, variables: list[Variable]) -> None:
        of_app = (each for each in variables if _is_mock(each.value) and "stripe" in str(each).lower())
        self._found = [
            (name, value, _calls(value)) for name, value in (*_in_sdk(), *((str(e), e.value) for e in of_app))
        ]
        self._libraries, self._mails = list(_libraries()), _mails_kept()

    def in_the_way(self) -> list[str]:
        """Those that have been called since we looked, and those that do not count their calls."""
        used = (name for name, value, calls in self._found if calls is None or _calls(value) != calls)
        mail = ["Django's mail outbox"] * (_mails_kept() > self._mails)
        return list(dict.fromkeys((*used, *self._libraries, *mail)))


def _mails_kept() -> int:
    return len(getattr(sys.modules.get("django.core.mail"), "outbox", ()))


def _in_sdk() -> Iterator[tuple[str, object]]:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "stripe"]
    owners = {"stripe": sys.modules["stripe"]} if "stripe" in sys.modules else {}
    for value in (each for module in modules for each in list(vars(module).values())):
        if issubclass(type(value), type) and value.__module__.startswith("stripe."):
            owners[f"stripe.{value.__name__}"] = value
    for place, owner in owners.items():
        for name, value in list(vars(owner).items()):
            if _is_mock(value) or is_test_file(_file_of(value)):
                yield f"{place}.{name}", value


def _libraries() -> Iterator[str]:
    for module, path in _SENDERS:
        sender = functools.reduce(
            lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(module)
        )
        folders = _file_of(sender).split("/")
        yield from (f"the library {name}" for name in _LIBRARIES if name in folders[-3:-1])
        if _is_mock(sender):
            yield f"{module}.{path}"


def _is_mock(value: Any) -> bool:
    """With `autospec`, a function holds the mock."""
    held = vars(value).get("mock") if type(value) is type(_is_mock) else value
    is_mock = type(held).__module__ in ("unittest.mock", "mock.mock")
    # A spy passes each call on.
    return (
        is_mock
        and "spy_return" not in getattr(value, "__dict__", ())
        and getattr(held, "__dict__", {}).get("_mock_wraps") is None
    )


def _calls(value: Any) -> int | None:
    return len(getattr(value, "mock_calls", ())) if _is_mock(value) else None


def _file_of(value: Any) -> str:
    function = value.__func__ if type(value) in (classmethod, staticmethod) else value
    return function.__code__.co_filename if type(function) is type(_file_of) else ""
