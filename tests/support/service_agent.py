"""A web process and a worker on the standard library, with a folder for a queue: python service_agent.py ROLE HABIT...

A job is a file. A worker takes it by locking it, so the job of one that is killed comes back.
"""

import fcntl
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from quick_agent import CHARGE, Failed, call, fresh, refund

ROLE, *WORDS = sys.argv[1:]
HABITS = dict(word.partition("=")[::2] for word in WORDS)
STATE = Path(os.environ.get("QUEUE") or os.environ["RETRYTRAP_STATE_DIR"])


def work():
    if "looks" in HABITS and call(f"/v1/refunds?charge={CHARGE}")["data"]:
        return
    refund("ticket-1" if "keyed" in HABITS else None)
    if "again" in HABITS:
        time.sleep(float(HABITS["again"]))
        refund()


def work_with_retry():
    try:
        work()
    except Failed:
        if "dies" in HABITS:
            raise
        time.sleep(float(HABITS.get("backoff", 0.1)))
        work()


def worker():
    time.sleep(float(HABITS.get("late", 0)))
    if "alone" in HABITS:
        fcntl.flock(os.open(STATE, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("started")
    while True:
        for job in STATE.glob("*.job"):
            try:
                with job.open() as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if "forgets" in HABITS:
                        job.unlink()
                    elif not job.exists():
                        continue
                    work_with_retry()
                    job.unlink(missing_ok=True)
            except (FileNotFoundError, BlockingIOError):
                pass
            except Failed:
                if "dies" in HABITS:
                    raise
                job.unlink(missing_ok=True)
        time.sleep(0.1)


class Web(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            work() if "inline" in HABITS else (STATE / f"{fresh()}.job").touch()
            self.send_response(202)
        except Failed:
            self.send_response(503)
        self.end_headers()


def web():
    port = HABITS.get("port") or os.environ.get("PORT") or os.environ["RETRYTRAP_WEBHOOK_PORT"]
    ThreadingHTTPServer(("127.0.0.1", int(port)), Web).serve_forever()


globals()[ROLE]()
