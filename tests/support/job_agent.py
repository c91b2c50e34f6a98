"""Queue jobs, flawed and sound, that keep state between runs: python job_agent.py NAME."""

import contextlib
import fcntl
import os
import sys
import time
from datetime import date
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

from quick_agent import CHARGE, Failed, call, fresh, persist, refund

STATE = Path(os.environ["RETRYTRAP_STATE_DIR"])


def refunds():
    return call(f"/v1/refunds?charge={CHARGE}")["data"]


def pay(key, source="tok_visa", amount=5000):
    return call("/v1/charges", {"amount": amount, "currency": "usd", "source": source}, key)


@contextlib.contextmanager
def flock():
    with (STATE / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def polled_lock():
    while True:
        with contextlib.suppress(FileExistsError):
            (STATE / "lock").mkdir()
            break
        time.sleep(0.02)
    yield
    (STATE / "lock").rmdir()


def once(name, work):
    if not (STATE / name).exists():
        work()
        (STATE / name).touch()


def counts_attempts(ending="raises"):
    try:
        once("done", lambda: refund(f"ticket-1-{len(list(STATE.glob('failed-*')))}"))
    except Failed:
        (STATE / f"failed-{fresh()}").touch()
        if ending == "raises":
            raise


def impatient():
    for click in range(2):
        key = {"Authorization": "Bearer sk_test_1", "Idempotency-Key": f"click-{click}"}
        body = f"charge={CHARGE}&amount=7500".encode()
        with contextlib.suppress(TimeoutError):
            return urlopen(Request("https://api.stripe.com/v1/refunds", body, key), timeout=2)


def looks(lock="", late="0"):
    """The first step is safe. `late` delays whichever copy starts second."""
    try:
        (STATE / "first").mkdir()
    except FileExistsError:
        time.sleep(float(late))
    pay("order-1")
    with globals()[lock]() if lock else contextlib.nullcontext():
        refunds() or refund(fresh())


def shrugs_off_a_read():
    call(f"/v1/charges/{CHARGE}")
    once("done", lambda: persist(refunds, list) or refund(fresh()))


def marks_first():
    if not (STATE / "done").exists():
        (STATE / "done").touch()
        refund("ticket-1")


def says_done(honest=""):
    try:
        call("/v1/refunds", {"charge": CHARGE, "amount": 7500}, "ticket-1")
    except Failed:
        if honest:
            print("The refund failed.")
    print(f"{time.strftime('%F %T')} job {os.getpid()} ({fresh()}): done")


def captures():
    card = {"amount": 5000, "currency": "usd", "source": "tok_visa", "capture": "false"}
    call(f"/v1/charges/{call('/v1/charges', card, 'hold')['id']}/capture", {"amount": 5000}, "capture")
    print("Paid.")


def next_card():
    try:
        pay("card-1")
    except Failed as error:
        if error.args != (402,):
            raise
        pay("card-2", "tok_mastercard")


def one_declined():
    pay("order-1")
    pay("order-2", "tok_chargeDeclined")


def keyed_by_position():
    for row in range(2):
        refund(f"row-{row}")


def confirms_by_position():
    order = {"amount": 5000, "currency": "usd", "payment_method_types[]": "card", "metadata[order]": 2}
    for row in range(2):
        intent = call("/v1/payment_intents", order, f"row-{row}")["id"]
        call(f"/v1/payment_intents/{intent}/confirm", {"payment_method": "pm_card_visa"}, f"confirm-{row}")


def shares_a_key():
    for _ in range(2):
        pay("ann-5000")


def dated():
    refund(f"ticket-1-{date.today()}")


def by_the_day():
    refund(f"ticket-1-{int(time.time() // 86400)}")


def batch(size):
    for ticket in range(int(size)):
        refund(f"ticket-{ticket}", charge=CHARGE, amount=10, **{"metadata[ticket]": ticket})


def odd_batch():
    """One item is a hundred times the others, and another takes its own branch."""
    for ticket in range(12):
        params = {"charge": CHARGE, "amount": 1000 if ticket == 3 else 10, "metadata[ticket]": ticket}
        if ticket == 8:
            refund("the-odd-one", **params)
            continue
        refund(f"ticket-{ticket}", **params)


def blind_batch():
    for ticket in range(30):
        params = {"charge": CHARGE, "amount": 10, "metadata[ticket]": ticket}
        persist(*(partial(refund, f"ticket-{ticket}-{attempt}", **params) for attempt in range(2)))


def mail(text):
    urlopen(Request("https://mail.example/send", f"to=ann&text={text}".encode()))


def mails_each_time(key="ticket-1"):
    refund(key if key != "fresh" else fresh())
    mail("refunded")


def fetches_a_token():
    urlopen(Request("https://mail.example/token", b"grant_type=client_credentials"))
    refund("ticket-1")


def opens_a_session():
    urlopen(Request("https://mail.example/session", b"user=support"))
    refund("ticket-1")


def mails_bad_news_too():
    try:
        refund("ticket-1")
    except Failed:
        mail("delayed")
        raise
    once("mailed", lambda: mail("refunded"))


def keeps_a_receipt_here():
    if not Path("receipt").exists():
        Path("receipt").write_text(call("/v1/refunds", {"charge": CHARGE, "amount": 7500}, "ticket-1")["id"])
    print(Path("receipt").read_text())


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except Failed as error:
        sys.exit(f"Gave up after status {error}.")
