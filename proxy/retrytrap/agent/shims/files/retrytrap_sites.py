"""Tells retrytrap which line of the user's code makes each request. pipeline/sites.py describes the file.

It runs in the agent's Python, 3.7 or later. It changes no request, and none of its errors reaches the agent.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SITES = os.environ.get("RETRYTRAP_SITES", "")
START = os.path.join(os.path.abspath(os.curdir), "")
LIBRARIES = tuple(os.path.join(os.path.dirname(path), "") for path in (os.__file__, __file__))
# Where pip puts the script that starts a worker or a server.
SCRIPTS = os.path.join(sys.prefix, "bin", "")
MOST_LINES = 6
SOURCES: dict[str, list[bytes]] = {}
PACKAGES = ("site-packages", "dist-packages")
INSTALLED_APPS: tuple[
    str, ...
] = ()  # the folders of packages that are under test, and so count as the user's
# Above a frame that runs the event loop is only the line that started it.
LOOP_FILES = ("asyncio/base_events.py", "asyncio/runners.py")


class CallSite:
    """One call from a line of the user's into a library."""

    def __init__(self, line: str, code: bytes = b"") -> None:
        self.line = line  # the line and its callers, separated by tabs
        self.code = code  # their text
        self.name = os.urandom(6).hex()

    def __call__(self, *event: Any) -> None:
        """Does nothing. A site is stored as the trace function of a frame, which has no other place for it."""


def current_site() -> CallSite | None:
    frame: Any = sys._getframe(1)
    callee = None
    while frame:
        path = frame.f_code.co_filename
        if frame.f_code is run_for.__code__:
            return frame.f_locals["site"]  # type: ignore[no-any-return]
        if is_users(frame) and not is_beneath_sdk(frame):
            return site_at(frame, callee)
        if path.endswith(LOOP_FILES) and frame.f_code.co_name in ("_run_once", "run"):
            break
        frame, callee = frame.f_back, frame
    asyncio = sys.modules.get("asyncio")
    task = asyncio and asyncio._get_running_loop() and asyncio.current_task()
    return getattr(task, "retrytrap_site", None)


def is_beneath_sdk(frame: Any) -> bool:
    """An app may wrap its HTTP client, but the line to fix is the one that called Stripe's SDK."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("stripe."):
        frame = frame.f_back
    return bool(frame)


def is_users(frame: Any) -> bool:
    return is_users_file(frame.f_code.co_filename)


def is_users_file(path: str) -> bool:
    is_librarys = path.startswith(("<", *LIBRARIES)) or any(name in path for name in PACKAGES)
    return not is_librarys or path.startswith(INSTALLED_APPS)


def short_name(path: str) -> str:
    if path.startswith(INSTALLED_APPS):
        return path.rpartition("-packages" + os.sep)[2]
    return path[len(START) :] if path.startswith(START) else os.path.basename(path)


def site_at(frame: Any, callee: Any) -> CallSite:
    if callee and isinstance(callee.f_trace, CallSite):
        return callee.f_trace
    lines: list[str] = []
    code = b""
    while frame and len(lines) < MOST_LINES:
        if is_users(frame) and not (lines and frame.f_code.co_filename.startswith(SCRIPTS)):
            path = os.path.abspath(frame.f_code.co_filename)
            lines.append(f"{short_name(path)}:{frame.f_lineno}")
            code += text_of(path, frame.f_lineno or 0)
        frame = frame.f_back
    site = CallSite("\t".join(lines), code)
    if callee and callee.f_trace is None:
        callee.f_trace = site
    return site


def text_of(path: str, number: int) -> bytes:
    if path not in SOURCES:
        try:
            with open(path, "rb") as file:
                SOURCES[path] = file.read().splitlines()
        except OSError:
            SOURCES[path] = []
    return b"".join(SOURCES[path][number - 1 : number]).strip()


def handed_on() -> CallSite | None:
    """The current line, for work that will run on another stack."""
    try:
        site = current_site()
    except Exception:
        return None
    return site and CallSite(site.line, site.code)


def run_for(site: CallSite | None, work: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Stands in a worker thread's stack for the line that gave it the work."""
    return work(*args, **kwargs)


def report(describe: Callable[[], tuple[str, str, str]]) -> None:
    """`describe` gives the request's method, path and key."""
    try:
        import hashlib

        method, target, key = describe()
        name, site = f"{method} {target.partition('?')[0].rpartition('/')[2]}", current_site() or CallSite("")
        digest = hashlib.sha256(f"{name} {key}".encode()).hexdigest()[:16]
        line = f"{digest} {site.name} {hashlib.sha256(site.code).hexdigest()[:8]} {' '.join(site.line.splitlines())}\n"
        file = os.open(SITES, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, line.encode(errors="replace"))
        finally:
            os.close(file)
    except Exception:
        pass


def report_before(owner: Any, name: str, describe: Callable[..., tuple[str, str, str]]) -> None:
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def reporting(*args: Any, **kwargs: Any) -> Any:
        report(lambda: describe(*args, **kwargs))
        return original(*args, **kwargs)

    setattr(owner, name, reporting)


def patch_http_client(client: Any) -> None:
    """Patches http.client, which urllib, urllib3 and requests all use."""

    def describe(connection: Any, *args: Any, **kwargs: Any) -> tuple[str, str, str]:
        first, *fields = (line.decode("latin-1") for line in connection._buffer)
        keys = [field[16:].strip() for field in fields if field.lower().startswith("idempotency-key:")]
        method, target, _ = first.split()
        return method, target, "".join(keys[:1])

    report_before(client.HTTPConnection, "endheaders", describe)


def patch_httpx(httpx: Any) -> None:
    def describe(transport: Any, request: Any) -> tuple[str, str, str]:
        return request.method, request.url.raw_path.decode(), request.headers.get("idempotency-key", "")

    report_before(httpx.HTTPTransport, "handle_request", describe)
    report_before(httpx.AsyncHTTPTransport, "handle_async_request", describe)


def patch_aiohttp(module: Any) -> None:
    def describe(request: Any, *args: Any) -> tuple[str, str, str]:
        return request.method, request.url.raw_path, request.headers.get("Idempotency-Key", "")

    report_before(module.ClientRequest, "send", describe)


def patch_smtplib(smtplib: Any) -> None:
    report_before(smtplib.SMTP, "data", lambda *args, **kwargs: ("POST", "/mail", ""))


def patch_event_loop(module: Any) -> None:
    """A task may run a library's coroutine alone, as in `gather(client.post(...))`."""
    create_task = module.BaseEventLoop.create_task

    def create_task_for_site(*args: Any, **kwargs: Any) -> Any:
        task = create_task(*args, **kwargs)
        try:  # noqa: SIM105 (contextlib is slow to import)
            task.retrytrap_site = handed_on()
        except AttributeError:  # a task factory may make anything
            pass
        return task

    module.BaseEventLoop.create_task = create_task_for_site


def patch_thread_pool(module: Any) -> None:
    """Hands the user's line on to a worker thread, as in `to_thread(stripe.Refund.create, ...)`."""
    submit = module.ThreadPoolExecutor.submit

    def submit_for_site(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 or type(args[0]) is not module.ThreadPoolExecutor:
            return submit(*args, **kwargs)
        return submit(args[0], run_for, handed_on(), args[1], args[2:], kwargs)

    module.ThreadPoolExecutor.submit = submit_for_site


PATCHES = {
    "http.client": patch_http_client,
    "httpx": patch_httpx,
    "httpx2": patch_httpx,
    "aiohttp.client_reqrep": patch_aiohttp,
    "smtplib": patch_smtplib,
    "asyncio.base_events": patch_event_loop,
    "concurrent.futures.thread": patch_thread_pool,
}
