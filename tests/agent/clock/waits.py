"""Waits in each way that Python has, and reads each of its clocks: python waits.py NAME. It prints JSON."""

import asyncio
import contextlib
import json
import logging
import multiprocessing
import os
import queue
import select
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.request import Request, urlopen

STATE = Path(os.environ["RETRYTRAP_STATE_DIR"])
LONG = 600


def refund(**options):
    headers = {"Authorization": "Bearer sk_test_1"}
    request = Request("https://api.stripe.com/v1/refunds", b"charge=ch_test_200&amount=1", headers)
    return json.load(urlopen(request, **options))


def alarm():
    def ring(*_):
        raise TimeoutError("timed out")

    signal.signal(signal.SIGALRM, ring)
    signal.alarm(LONG)
    time.sleep(10 * LONG)


def join():
    (thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()
    thread.join(LONG)


def fork():
    (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=[LONG])).start()
    child.join()


WAITS = {
    "sleep": lambda: time.sleep(LONG),
    "event": lambda: threading.Event().wait(LONG),
    "queue": lambda: queue.Queue().get(timeout=LONG),
    "select": lambda: select.select([os.pipe()[0]], [], [], LONG),
    "poll": lambda: select.poll().poll(LONG * 1000),
    "asyncio": lambda: asyncio.run(asyncio.sleep(LONG)),
    "pool": lambda: ThreadPoolExecutor().submit(time.sleep, LONG).result(2 * LONG),
    "child": lambda: subprocess.run([sys.executable, "-c", f"import time; time.sleep({LONG})"], check=True),
    "fork": fork,
    "join": join,
    "alarm": alarm,
}


def waits():
    took = {}
    for name, wait in WAITS.items():
        began = time.monotonic()
        with contextlib.suppress(queue.Empty, TimeoutError):
            wait()
        took[name] = time.monotonic() - began
    refund()
    return took


def clocks():
    (STATE / "before").touch()
    time.sleep(3 * 3600)
    (STATE / "after").touch()
    logged = logging.Formatter(datefmt="%a, %d %b %Y %H:%M:%S %z").formatTime(
        logging.makeLogRecord({}), "%a, %d %b %Y %H:%M:%S %z"
    )
    return {
        "time": time.time(),
        "time_ns": time.time_ns() / 1e9,
        "localtime": time.mktime(time.localtime()),
        "strftime": int(time.strftime("%s")),
        "now": datetime.now().timestamp(),
        "aware": datetime.now(UTC).timestamp(),
        "today": datetime.today().timestamp() if date.today() == datetime.now().date() else 0,
        "logging": parsedate_to_datetime(logged).timestamp(),
        "sqlite": int(sqlite3.connect(":memory:").execute("select strftime('%s', 'now')").fetchone()[0]),
        "old file": (STATE / "before").stat().st_mtime + 3 * 3600,
        "new file": os.path.getmtime(STATE / "after"),
        "twin": refund()["created"],
    }


def compute():
    until = time.process_time() + 0.5
    while time.process_time() < until:
        pass


def watched():
    """Each piece of work would really end long before its watchdog."""
    woken = []
    for name, work in {
        "computing": compute,
        "short sleeps": lambda: [time.sleep(0.01) for _ in range(30)],
        "long sleeps": lambda: [time.sleep(10) for _ in range(10)],
        "a program with no shim": lambda: subprocess.run(["sleep", "1"], check=True),
        "a request": refund,
    }.items():
        (watchdog := threading.Timer(300, woken.append, [name])).start()
        work()
        watchdog.cancel()
    return woken


def in_pieces():
    """The seconds that messages take if each has a head and a body, as those of requests do."""
    server = socket.create_server(("127.0.0.1", 0))
    ends = socket.create_connection(server.getsockname()), server.accept()[0]
    began = time.monotonic()
    for sender, receiver in (ends, ends[::-1]) * 20:
        sender.send(b"h"), sender.send(b"b")
        for _ in range(2):
            select.select([receiver], [], [], LONG)
            receiver.recv(1)
    refund()
    return time.monotonic() - began


def in_order():
    """Threads sleep for the given lists of minutes, and say when they wake."""
    woken = []

    def sleeper(minutes):
        total = 0
        for each in minutes:
            time.sleep(60 * each)
            woken.append(total := total + each)

    with ThreadPoolExecutor(8) as pool:
        pool.map(sleeper, json.loads(sys.argv[2]))
    refund()
    return woken


print(json.dumps(globals()[sys.argv[1]]()))
