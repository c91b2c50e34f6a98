"""Puts a Python agent on the run's clock, and tells retrytrap what it waits for. agent/board.py describes the files.

It runs in the agent's Python, 3.7 or later. A wait is made of short real ones, so that it ends as soon as the clock
has skipped past its end. Libraries that fake the time do not serve: none is installed here, and none wakes a wait.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import mmap
import os
import sys
import time

from retrytrap_state import Builtin, tell  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOLDER = os.environ["RETRYTRAP_CLOCK"]
SHIFT, SKIPPED, QUESTION, TURN = range(4)
THREAD, END, ANSWER = range(3)
ROW, MOST_WAITS = 3, 256
SLICE_SECONDS = 0.01
NEVER = float("inf")
IS_CONDUCTED = True  # a test's process waits in real time, except while its job runs
# These have timers of their own, in C.
UNMOVED = ("uvloop", "gevent", "eventlet", "curl_cffi")

real_time, real_monotonic, real_sleep = time.time, time.monotonic, time.sleep
ORIGINALS = dict(vars(time))
REPLACED = [(vars(time), ORIGINALS)]  # namespaces, and the built-in functions that they had
BOOTED = real_time() - real_monotonic()
try:  # noqa: SIM105
    __import__("_time_machine")  # it takes hold of those functions as it loads
except ImportError:
    pass
PROXY = __import__("retrytrap_guard").Proxy(os.environ)


def mapped(name: str, numbers: int = 0) -> Any:
    """A file as a list of numbers. It is made if a length is given."""
    file = os.open(os.path.join(FOLDER, name), os.O_RDWR | os.O_CREAT * bool(numbers))
    try:
        if numbers:
            os.pwrite(file, bytes(8 * numbers), 0)
        return memoryview(mmap.mmap(file, 0)).cast("d")
    finally:
        os.close(file)


class Waits:
    """The waits of this process."""

    def __init__(self) -> None:
        self.rows = mapped(f"{os.getpid()}.waits", ROW * MOST_WAITS)
        self.free = list(range(0, ROW * MOST_WAITS, ROW))[::-1]
        self.main_thread = _thread.get_ident()


class Row:
    """Shows one wait to retrytrap while it lasts. Time stands still for a wait that never answers."""

    def __init__(self, end: float) -> None:
        self.waits = WAITS
        try:
            start = self.start = WAITS.free.pop()
        except IndexError:
            self.start, self.cells = -1, [0.0] * ROW
        else:
            self.cells = WAITS.rows[start : start + ROW]
        self.cells[END], self.cells[ANSWER] = end, -1

    def __enter__(self) -> Any:
        self.cells[THREAD] = getattr(_thread, "get_native_id", os.getpid)()
        return self.cells

    def __exit__(self, *error: object) -> None:
        self.cells[THREAD] = 0
        if self.start >= 0:
            self.waits.free.append(self.start)


def begin_process() -> None:
    global WAITS
    try:  # noqa: SIM105 (contextlib is slow to import)
        WAITS = Waits()
    except OSError:  # a child that has become another user
        pass


CLOCK, WAITS = mapped("clock"), Waits()
os.register_at_fork(after_in_child=begin_process)


def ahead() -> float:
    return float(CLOCK[SHIFT] + CLOCK[SKIPPED])


def now() -> float:
    return real_time() + ahead()


def run_time() -> float:
    """As `now`, but a library that fakes the time cannot change it."""
    return BOOTED + real_monotonic() + ahead()


def wait(attempt: Callable[[float], Any], seconds: float) -> Any:
    """Calls `attempt`, which waits in real time, until it gives something true or the seconds have passed."""
    if seconds <= 0 or not (IS_CONDUCTED or seconds == NEVER):
        return attempt(max(seconds, 0))
    skipped, has_alarms = CLOCK[SKIPPED], _thread.get_ident() == WAITS.main_thread
    end = real_monotonic() + skipped + seconds
    with Row(0) as row:
        while True:
            question, passed = CLOCK[QUESTION], CLOCK[SKIPPED] - skipped
            skipped += passed
            left = end - real_monotonic() - skipped
            if passed or row[END] < run_time():
                row[END] = run_time() + min(left, hurry_alarm(passed) if has_alarms else NEVER)
            result = attempt(max(min(left, SLICE_SECONDS), 0) if row[ANSWER] == question else 0)
            if result or left <= 0:
                return result
            row[ANSWER] = question


def hurry_alarm(passed: float) -> float:
    """Takes skipped time off SIGALRM's timer, and returns the seconds that are left of it."""
    left, interval = _signal.getitimer(_signal.ITIMER_REAL)
    if left and passed:
        left = max(left - passed, 1e-6)
        _signal.setitimer(_signal.ITIMER_REAL, left, interval)
    return left or NEVER


# What the time is.


def patch_time(time: Any) -> None:
    def shift(name: str, offset: Callable[[], float]) -> None:
        seconds, nanoseconds = ORIGINALS[name], ORIGINALS[f"{name}_ns"]
        Builtin(time, name, lambda: seconds() + offset())
        Builtin(time, f"{name}_ns", lambda: nanoseconds() + round(offset() * 1e9))

    def default(name: str, given: int, value: Callable[[], object]) -> None:
        """The function takes the time after this many other arguments."""

        def with_time(*args: Any) -> Any:
            return ORIGINALS[name](*((*args[:given], value()) if args[given:] in ((), (None,)) else args))

        Builtin(time, name, with_time)

    def sleep(seconds: float) -> None:
        wait(real_sleep, seconds) if seconds > 0 else real_sleep(seconds)

    shift("time", ahead)
    for name in "monotonic", "perf_counter":
        shift(name, lambda: CLOCK[SKIPPED])
    for name in "gmtime", "localtime", "ctime":
        default(name, 0, now)
    default("asctime", 0, lambda: time.localtime())
    default("strftime", 1, lambda: time.localtime())
    Builtin(time, "sleep", sleep)


def patch_datetime(module: Any) -> None:
    """Changes the classes in place, since libraries tell a subclass from the real thing."""
    import gc

    of_date, of_datetime = (gc.get_referents(vars(each))[0] for each in (module.date, module.datetime))
    from_timestamp = of_datetime["fromtimestamp"]

    def callers_time() -> float:
        """AWS refuses a request that was signed at another time than its own."""
        caller = sys._getframe(1).f_back
        is_signing = caller and str(caller.f_globals.get("__name__")).startswith("botocore.")
        return real_time() + (0 if is_signing else ahead())

    def now(cls: Any, tz: Any = None) -> Any:
        return from_timestamp.__get__(None, cls)(callers_time(), tz)

    def utcnow(cls: Any) -> Any:
        return from_timestamp.__get__(None, cls)(callers_time(), module.timezone.utc).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(time.time())

    REPLACED.append((of_datetime, {name: of_datetime[name] for name in ("now", "utcnow")}))
    moments: dict[str, Any] = {"now": classmethod(now), "utcnow": classmethod(utcnow)}
    update_all([(of_datetime, moments), (of_date, {"today": classmethod(today)})])


def move_sqlite(module: Any) -> None:
    """SQLite asks its file system for the time, through the last function of this structure."""
    try:
        import ctypes

        getter = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
        fields = [("sizes", ctypes.c_int * 3), ("others", ctypes.c_void_p * 15), ("time", getter)]
        find = ctypes.CDLL(getattr(module, "__file__", None)).sqlite3_vfs_find
    except (ImportError, OSError, AttributeError):
        tell("own-clock", "SQLite")
        return

    def julian_milliseconds(system: object, result: Any) -> int:
        result[0] = int(now() * 1000) + 210_866_760_000_000
        return 0

    find.restype = ctypes.POINTER(type("FileSystem", (ctypes.Structure,), {"_fields_": fields}))
    find(None).contents.time = module._retrytrap_time = getter(julian_milliseconds)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module._retrytrap_time))  # SQLite outlives the modules


def with_run_times(status: Any) -> Any:
    """Gives a file the time that the run's clock showed when it was changed, since a lease may be its age."""
    if not ahead() or not 0 <= real_time() - status.st_mtime < 86_400:
        return status
    with open(os.path.join(FOLDER, "skips"), "rb") as file:
        skips = memoryview(file.read()).cast("d")
    offset = next((skips[at + 1] for at in range(len(skips) - 2, -1, -2) if skips[at] <= status.st_mtime), 0)
    whole, exact = status.__reduce__()[1]
    for name in "st_mtime", "st_ctime":
        exact[name] += offset
        exact[f"{name}_ns"] += round(offset * 1e9)
    return os.stat_result((*whole[:8], int(exact["st_mtime"]), int(exact["st_ctime"])), exact)


def name_as_unmoved(module: Any) -> None:
    tell("own-clock", module.__name__)


def patch_pycurl(pycurl: Any) -> None:
    """Stripe's SDK imports it wherever it is installed, so only its use counts."""
    plain = pycurl.Curl

    def init_and_tell(self: Any) -> None:
        plain.__init__(self)
        name_as_unmoved(pycurl)

    pycurl.Curl = type("Curl", (plain,), {"__init__": init_and_tell})


def patch_time_machine(module: Any) -> None:
    """It writes into the built-in functions, so it gets them back for as long as that takes. Ours still call them."""

    def with_built_ins(function: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            ours = [(namespace, {name: namespace[name] for name in theirs}) for namespace, theirs in REPLACED]
            update_all(REPLACED)
            try:
                function()
            finally:
                update_all(ours)

        return call

    for name in {"patch", "unpatch", "patch_if_needed"} & vars(module).keys():
        setattr(module, name, with_built_ins(getattr(module, name)))


def update_all(changes: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    for namespace, values in changes:
        namespace.update(values)
    getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", int))()


# Waits.


class Waiter:
    """The lock on which a condition waits, and so an event, a queue, a timer or a future."""

    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.lock, name)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> Any:
        if not blocking or timeout < 0:
            return self.lock.acquire(blocking, timeout)
        return wait(lambda seconds: self.lock.acquire(True, seconds), timeout)

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.lock.release()


def patch_threading(threading: Any) -> None:
    join_really = threading.Thread.join

    def join(self: Any, timeout: float | None = None) -> None:
        if timeout is None:
            return join_really(self)  # type: ignore[no-any-return]
        wait(lambda seconds: join_really(self, seconds) or not self.is_alive(), timeout)

    threading._allocate_lock, threading._time, threading.Thread.join = Waiter, time.monotonic, join


def patch_select(select: Any) -> None:
    select_really = select.select

    def select_on_clock(reading: Any, writing: Any, failing: Any, timeout: float | None = None) -> Any:
        if timeout is None or timeout <= 0:
            return select_really(reading, writing, failing, timeout)
        lists = list(reading), list(writing), list(failing)

        def attempt(seconds: float) -> Any:
            ready = select_really(*lists, seconds)
            return any(ready) and ready

        return wait(attempt, timeout) or ([], [], [])

    Builtin(select, "select", select_on_clock)
    for name, unit in ("poll", 1000), ("epoll", 1), ("kqueue", 1):
        if hasattr(select, name):
            setattr(select, name, type(name, (Poller,), {"make": getattr(select, name), "unit": unit}))


def patch_selectors(selectors: Any) -> None:
    """It may have been imported before this shim."""
    for name in "Poll", "Epoll":
        if hasattr(selectors, f"{name}Selector"):
            getattr(selectors, f"{name}Selector")._selector_cls = getattr(selectors.select, name.lower())


class Poller:
    """Wraps a poll, an epoll or a kqueue, none of which can be subclassed."""

    make: Any
    unit: int  # of its time-outs, in a second

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.real = self.make(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __enter__(self) -> Poller:
        return self

    def __exit__(self, *error: object) -> None:
        self.real.close()

    def poll(self, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
        if timeout is None or timeout <= 0:
            return self.real.poll(timeout, *args, **kwargs)
        return wait(lambda seconds: self.real.poll(seconds * self.unit, *args, **kwargs), timeout / self.unit)

    def control(self, changes: Any, most: int, timeout: float | None = None) -> Any:
        if changes or not timeout:
            return self.real.control(changes, most, timeout)
        return wait(lambda seconds: self.real.control(None, most, seconds), timeout)


def timed(read: Callable[..., Any], would_block: tuple[type[Exception], ...] = ()) -> Callable[..., Any]:
    """A read from retrytrap times out by the run's clock. Any other server answers in real time."""
    import select
    import socket

    make_poller = select.poll.make  # type: ignore[attr-defined]

    def read_on_clock(sock: Any, *args: Any, **kwargs: Any) -> Any:
        timeout = sock.gettimeout()
        if timeout == 0 or not (IS_CONDUCTED and is_to_retrytrap(sock)):
            return read(sock, *args, **kwargs)
        poller = make_poller()
        poller.register(sock, select.POLLIN)

        def attempt(seconds: float) -> Any:
            if not ((would_block and sock.pending()) or poller.poll(seconds * 1000)):
                return None
            if not would_block:
                return [read(sock, *args, **kwargs)]
            # What has arrived may be only TLS's own talk.
            sock.settimeout(0)
            try:
                return [read(sock, *args, **kwargs)]
            except would_block:
                return None
            finally:
                sock.settimeout(timeout)

        result = wait(attempt, NEVER if timeout is None else timeout)
        if not result:
            raise socket.timeout("The read operation timed out" if would_block else "timed out")  # noqa: UP041
        return result[0]

    return read_on_clock


def is_to_retrytrap(sock: Any) -> bool:
    try:
        return bool(PROXY.is_at(*sock.getpeername()[:2]))
    except (OSError, TypeError):
        return False


def patch_socket(socket: Any) -> None:
    resolve, init = socket.getaddrinfo, socket.socket.__init__

    def init_without_delay(self: Any, *args: Any, **kwargs: Any) -> None:
        """Nagle's algorithm can hold a request in the kernel while every thread waits, and the clock would skip."""
        init(self, *args, **kwargs)
        try:  # noqa: SIM105
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:  # it is not TCP
            pass

    def getaddrinfo(*args: Any, **kwargs: Any) -> Any:
        with Row(NEVER):  # the resolver answers in real time
            return resolve(*args, **kwargs)

    socket.getaddrinfo, socket.socket.__init__ = getaddrinfo, init_without_delay
    socket.socket.recv, socket.socket.recv_into = timed(socket.socket.recv), timed(socket.socket.recv_into)


def patch_ssl(ssl: Any) -> None:
    ssl.SSLSocket.read = timed(ssl.SSLSocket.read, (ssl.SSLWantReadError,))


def take_turn() -> bool:
    """Waits until the other copies can go no further. Returns False if they never came to rest."""
    ticket, patience = -real_time(), real_monotonic() + 10
    with Row(ticket) as row:
        while CLOCK[TURN] != ticket and real_monotonic() < patience:
            row[ANSWER] = CLOCK[QUESTION]
            real_sleep(SLICE_SECONDS / 2)
    return real_monotonic() < patience


PATCHES: dict[str, Callable[[Any], None]] = {
    "time": patch_time,
    "datetime": patch_datetime,
    "_sqlite3": move_sqlite,
    "threading": patch_threading,
    "select": patch_select,
    "selectors": patch_selectors,
    "socket": patch_socket,
    "ssl": patch_ssl,
    "pycurl": patch_pycurl,
    "_time_machine": patch_time_machine,
    **dict.fromkeys(UNMOVED, name_as_unmoved),
}
