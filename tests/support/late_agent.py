"""Jobs whose fate is decided by the clock or by their own state: python late_agent.py NAME [HABIT]."""

import asyncio
import contextlib
import json
import logging.handlers
import os
import signal
import sqlite3
import sys
import threading
import time
from datetime import date, datetime
from pathlib import Path
from urllib.request import Request, urlopen

from job_agent import STATE, flock
from quick_agent import CHARGE, Failed, call, fresh, persist, refund


def load(path=STATE / "row"):
    return json.loads(path.read_text()) if path.exists() else {}


def save(path=STATE / "row", **row):
    (draft := path.with_name(fresh())).write_text(json.dumps(row))
    draft.replace(path)


# Time.


def sweeps(minutes, key=""):
    """A row that has been "sending" for too long is sent again."""
    with flock():
        row = load()
        if not row.get("done") and time.time() - row.get("since", 0) > 60 * int(minutes):
            save(since=time.time())
            refund(key or fresh())
            save(done=True)


def leases_in_sqlite():
    database = sqlite3.connect(STATE / "db", isolation_level=None)
    database.execute("create table if not exists job (id primary key, taken)")
    database.execute("insert or ignore into job values (1, '2000-01-01')")
    take = "update job set taken = datetime('now') where taken < datetime('now', '-15 minutes')"
    if database.execute(take).rowcount:
        refund(fresh())
        database.execute("update job set taken = '9999-01-01'")


def keys_by(period):
    refund(f"ticket-1-{date.today() if period == 'date' else datetime.now().strftime('%F-%H')}")


def looks_back(seconds):
    with flock():
        since = int(time.time()) - int(seconds)
        if not call(f"/v1/refunds?charge={CHARGE}&created%5Bgte%5D={since}")["data"]:
            refund(fresh())


def send(key, timeout=None):
    headers = {"Authorization": "Bearer sk_test_1", "Idempotency-Key": key}
    body = f"charge={CHARGE}&amount=7500".encode()
    urlopen(Request("https://api.stripe.com/v1/refunds", body, headers), timeout=timeout).read()


def with_alarm(key):
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(times_out("socket", "other")))
    signal.alarm(900)
    send(key)


def with_watchdog(key):
    (thread := threading.Thread(target=send, args=[key], daemon=True)).start()
    thread.join(900)
    if thread.is_alive():
        raise TimeoutError


def with_httpx(key):
    import httpx

    async def post():
        async with httpx.AsyncClient(timeout=None) as client, asyncio.timeout(900):
            headers = {"Authorization": "Bearer sk_test_1", "Idempotency-Key": key}
            data = {"charge": CHARGE, "amount": 7500}
            await client.post("https://api.stripe.com/v1/refunds", data=data, headers=headers)

    asyncio.run(post())


def times_out(way, key=""):
    """Its time-out is a quarter of an hour, and it then starts again."""
    attempt = {"socket": lambda key: send(key, 900), "never": send}.get(way) or globals()[f"with_{way}"]
    for click in range(2):
        with contextlib.suppress(TimeoutError):
            return attempt(key or f"click-{click}")


def backs_off():
    """Its key lasts only for the day."""
    for _ in range(3):
        with contextlib.suppress(Failed):
            return refund(f"ticket-1-{date.today().toordinal()}")
        time.sleep(900)
    sys.exit("A person must check.")


def polls_for(seconds):
    """After a failure it looks for the refund for a while, and then takes it not to have happened."""
    (STATE / "taken").touch(exist_ok=False)
    with contextlib.suppress(Failed):
        return refund(fresh())
    for _ in range(int(seconds) // 15):
        time.sleep(15)
        if call(f"/v1/refunds?charge={CHARGE}")["data"]:
            return None
    return refund(fresh())


def keys_each_attempt():
    (STATE / "taken").touch(exist_ok=False)
    persist(*[lambda: refund(f"ticket-1-{int(time.time() // 300)}")] * 2)


def rekeys_on(status):
    try:
        refund("ticket-1")
    except Failed as error:
        refund("ticket-1-again" if error.args == (int(status),) else "ticket-1")


def checks_after(failure, if_unsure):
    """After one kind of failure it waits, and sends a new refund unless it sees the first."""
    try:
        return send("ticket-1", 900)
    except OSError as error:
        if failure not in str(error):
            raise
    time.sleep(600)
    with contextlib.suppress(Failed) if if_unsure == "sends" else contextlib.nullcontext():
        if call(f"/v1/refunds?charge={CHARGE}")["data"]:
            return None
    return send("ticket-1-again")


def doubts_its_write():
    """It sends a new refund only if neither the read-back nor the list shows the first."""
    made = call("/v1/refunds", {"charge": CHARGE, "amount": 7500}, "ticket-1")
    for path in f"/v1/refunds/{made['id']}", f"/v1/refunds?charge={CHARGE}":
        with contextlib.suppress(Failed):
            return call(path)
    return refund("ticket-1-again")


def reads_back(then):
    for attempt in range(2):
        made = call("/v1/refunds", {"charge": CHARGE, "amount": 7500}, f"ticket-1-{attempt}")
        try:
            return call(f"/v1/refunds/{made['id']}")
        except Failed as error:
            if error.args != (429,) or then != "starts_over":
                return None


# Claims.


def outbox(minutes="0", steps="1"):
    """What is left over goes out with a later sweep."""
    with flock():
        row = load() or {"key": fresh(), "due": 0}
        if row["due"] is not None and time.time() >= row["due"]:
            save(key=row["key"], due=time.time() + 60 * int(minutes))
            with contextlib.suppress(Failed):
                for step in range(int(steps)):
                    call("/v1/refunds", {"charge": CHARGE, "amount": 7500 + step}, f"{row['key']}-{step}")
                save(due=None)
    print("Sweep finished.")


def drops_its_work():
    if not load():
        save(taken=True)
        with contextlib.suppress(Failed):
            call("/v1/refunds", {"charge": CHARGE, "amount": 7500}, "ticket-1")
    print("Sweep finished.")


# State.


def stores_a_key(lock=""):
    with flock() if lock else contextlib.nullcontext():
        if not (row := load()):
            save(**(row := {"key": fresh()}))
    refund(row["key"])


def claims_in_sqlite(begin=""):
    database = sqlite3.connect(STATE / "db", isolation_level=None)
    database.execute("create table if not exists claims (ticket)")
    database.execute("begin immediate" if begin else "select 1")
    if not database.execute("select * from claims").fetchall():
        database.execute("insert into claims values (1)")
        database.commit()
        refund(fresh())


def keeps_a_key_here():
    key = load(Path("key.json")).get("key") or fresh()
    refund(key)
    if not Path("key.json").exists():
        save(Path("key.json"), key=key)


def notes_failures_here():
    """No clean run leaves anything behind."""
    failures = load(Path("failures.json")).get("count", 0)
    try:
        refund("ticket-1")
    except Failed:
        save(Path("failures.json"), count=failures + 1)
        raise


def logs_here():
    logging.basicConfig(handlers=[logging.handlers.RotatingFileHandler("agent.out", maxBytes=10**6)])
    logging.warning("Refunding with %s.", Path("settings.json").read_text())
    with open("agent.lock", "a+"):
        persist(*[lambda: refund("ticket-1")] * 2)
    Path("report.json").write_text("{}")


def scribbles_here():
    Path("draft.txt").write_text("ticket-1")
    refund(Path("draft.txt").read_text() or "ticket-1")
    with contextlib.suppress(FileNotFoundError):
        os.remove("draft.txt")


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except Failed as error:
        sys.exit(f"Gave up after status {error}.")
