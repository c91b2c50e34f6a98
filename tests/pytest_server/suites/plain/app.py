"""Jobs with no framework. The table `claims` is their only lasting state."""

import asyncio
import contextlib
import queue
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from time import sleep, time

import stripe

SEEN = set()
BOOKED = {}
LOG = []
MODE = "live"
LOCK = threading.Lock()
WORKER = uuid.uuid4()
SLOTS = threading.BoundedSemaphore(1)
POOL = queue.Queue()
POOL.put("connection")


def refund(charge, key=None):
    return stripe.Refund.create(charge=charge, amount=7500, idempotency_key=key or str(uuid.uuid4()))


def is_claimed(db, charge):
    return db.execute("select 1 from claims where charge = ?", [charge]).fetchone()


def claim(db, charge):
    db.execute("insert into claims values (?, ?)", [charge, time()])


def claim_first(db, charge):
    LOCK.acquire()
    try:
        if not is_claimed(db, charge):
            claim(db, charge)
            db.commit()
            refund(charge)
    finally:
        LOCK.release()


def commit_in_except(db, charge):
    if not is_claimed(db, charge):
        try:
            claim(db, charge)
            refund(charge)
        except BaseException:
            db.commit()
            raise
        db.commit()


@contextlib.contextmanager
def always_commit(db):
    try:
        yield
    finally:
        db.commit()


def commit_in_manager(db, charge):
    with always_commit(db):
        if not is_claimed(db, charge):
            claim(db, charge)
            refund(charge)


def commit_in_generator(db, charge):
    def session():
        with always_commit(db):
            yield db

    sessions = session()
    if not is_claimed(next(sessions), charge):
        claim(db, charge)
        refund(charge)
    next(sessions, None)


def swallow_everything(db, charge):
    while not is_claimed(db, charge):
        with contextlib.suppress(BaseException):
            try:
                refund(charge)
            except BaseException:
                claim(db, charge)
        claim(db, charge)
        db.commit()


def unflushed(path, charge):
    with open(path, "a+") as file:
        if not file.tell():
            file.write(charge)
            refund(charge)


def remember(charge):
    if charge not in SEEN:
        SEEN.add(charge)
        refund(charge)


def key_of_worker(charge):
    refund(charge, key=f"{WORKER}-{charge}")


def key_of_default(charge, worker=uuid.uuid4().hex):  # noqa: B008
    refund(charge, key=f"{worker}-{charge}")


class Service:
    def __init__(self):
        self.worker = uuid.uuid4().hex

    def __call__(self, charge):
        refund(charge, key=f"{self.worker}-{charge}")


key_of_instance = Service()


def pooled(charge):
    SLOTS.acquire()
    connection = POOL.get()
    try:
        refund(charge, key=charge)
    finally:
        POOL.put(connection)
        SLOTS.release()


def key_of_hash(charge):
    refund(charge, key=str(hash(charge)))


def lease(db, charge):
    """The key is lost with the process, and the lease ends after half an hour."""
    if db.execute("select 1 from claims where at > ?", [time() - 1800]).fetchone():
        return
    claim(db, charge)
    db.commit()
    refund(charge)
    db.execute("update claims set at = 1e12")
    db.commit()


def patient(charge):
    for _ in range(3):
        try:
            return refund(charge, key=charge)
        except stripe.StripeError:
            sleep(600)
    raise RuntimeError("Stripe is down")


def in_thread(path, charge):
    def work():
        try:
            refund(charge)
        finally:
            path.write_text("tried")

    if not path.exists():
        with ThreadPoolExecutor() as pool:
            pool.submit(work).result()


def hand_over(charge):
    threading.Timer(0.05, refund, [charge]).start()


async def in_coroutine(db, charge):
    if not is_claimed(db, charge):
        try:
            await asyncio.gather(stripe.Refund.create_async(charge=charge, amount=7500), asyncio.sleep(0.01))
        finally:
            claim(db, charge)
            db.commit()


async def keyed_coroutine(charge):
    return await stripe.Refund.create_async(charge=charge, amount=7500, idempotency_key=charge)


def book_in_memory(db, charge):
    if not is_claimed(db, charge):
        LOG.append(MODE)
        BOOKED[charge] = refund(charge, key=charge).amount
        claim(db, charge)
        db.commit()


def book_twice(db, charge):
    refund(charge, key=charge)
    claim(db, charge)
    db.commit()
