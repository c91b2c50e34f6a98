"""What program.py decides, restated without its I/O, so that the model can stop it between any two steps.

A job is a generator. It yields its steps and is sent their answers:

    ("lock",)                   None, once it has the lock
    ("now",)                    the time, in seconds
    ("sleep", seconds)          None
    ("get", name)               what is stored, or None
    ("put", name, value)        None
    ("swap", name, old, new)    whether `old` was still stored, and so was replaced
    ("list", write, since)      found, empty or 503
    ("read", write)             found or 503
    ("write", write, key)       ok, unknown, timeout, 500, 503, 504 or 4xx

It returns how it ended: "success" (exit 0 and the line of success), "exit-0" (other output) or "exit-1".
"""

BATCH = ("refund 1", "refund 2", "refund 3")
INTENDED = {
    "refund": ("refund",),
    "payment": ("payment",),
    "chain": ("payment", "transfer"),
    "saga": ("payment", "transfer"),
    "equal-batch": BATCH,
    "mixed-batch": BATCH,
}
EXPIRING = ("lease", "sweeper", "sweeper-rekey")
PERIODS = {"5-minutes": 300, "hour": 3600, "date": 86400}


def job(choices, process):
    """`process` stands for whatever is random in one run."""
    if choices.lock == "yes":
        yield ("lock",)
    results = []
    for write in INTENDED[choices.workflow]:
        result = yield from _step(choices, process, write)
        if (choices.workflow, results, result) == ("saga", ["ok"], "4xx"):
            result = yield from _compensate(choices)
        if result not in ("ok", "skipped"):
            return {"exit-1": "exit-1", "swallow": "success"}.get(choices.ending, "exit-0")
        results.append(result)
    return "success" if "ok" in results and choices.ending != "outbox" else "exit-0"


def _step(choices, process, write):
    mark = None if choices.store == "nothing" else (yield "get", write)
    if mark == "done":
        return "skipped"
    if mark in ("started", "cancelled"):
        return "stopped"
    if choices.store in EXPIRING:
        now = yield ("now",)
        if mark and now < mark + choices.expiry:
            return "stopped"
        if choices.store != "lease":
            yield "put", write, now
        elif not (yield "swap", write, mark, now):
            return "stopped"
    elif before := {"started": "started", "done-before": "done"}.get(choices.store):
        yield "put", write, before
    source = choices.transfer_key if write == "transfer" else choices.key
    suffix = (process,) if mark and choices.store == "sweeper-rekey" else ()
    result = yield from _attempts(choices, process, write, source, suffix)
    if result == "ok" and choices.store not in ("nothing", "done-before"):
        yield "put", write, "done"
    if result != "ok" and source == "counter":
        failures = yield "get", (write, "counter")
        yield "put", (write, "counter"), (failures or 0) + 1
    return result


def _attempts(choices, process, write, source, suffix):
    for attempt in range(3):
        if attempt:
            yield "sleep", choices.backoff
        looks = attempt if choices.look == "on-retry" else choices.look != "no"
        if looks and (settled := (yield from _look(choices, write))):
            return settled
        varies = {"per-attempt": (process, attempt), "per-process": process}.get(source)
        if source in PERIODS:
            varies = (yield ("now",)) // PERIODS[source]
        if source in ("stored", "counter"):
            varies = yield "get", (write, source)
        if source == "stored" and not varies:
            yield "put", (write, source), (varies := process)
        answer = yield "write", write, None if source == "none" else (write, varies, suffix)
        if answer == "ok":
            if choices.readback == "no" or (yield "read", write) == "found" or choices.readback == "ignore":
                break
            answer = "stopped"
            if choices.readback == "fail":
                break
            suffix += ("again",) * (choices.readback == "again-rekey")
        elif choices.retry == f"rekey-{answer}":
            suffix += ("again",)
        elif choices.retry == "never" or (answer in ("500", "4xx") and choices.retry != "every-error"):
            break
    return answer


def _look(choices, write):
    """The step's result, if the look settles it."""
    since = (yield ("now",)) - 300 if choices.look == "recent" else 0
    answer = yield "list", write, since
    return {"found": "ok", "empty": None, "503": None if choices.look == "lenient" else "stopped"}[answer]


def _compensate(choices):
    if choices.look != "no" and (settled := (yield from _look(choices, "transfer"))):
        return settled
    if choices.store != "nothing":
        yield "put", "payment", "cancelled"
    yield "write", "undo", "undo"
    return "stopped"
