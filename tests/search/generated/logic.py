"""What program.py decides, restated without its I/O, so that the model can stop it between any two steps.

A job is a generator. It yields its steps and is sent their answers:

    ("lock",)                   None, once it has the lock
    ("get", name)               what is stored, or None
    ("put", name, value)        None
    ("list", write)             found, empty or 503
    ("write", write, key)       ok, unknown, timeout, 500 or 4xx

It returns how it ended: "success" (exit 0 and the clean run's output), "exit-0" (other output) or "exit-1".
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
            return {"exit-1": "exit-1", "honest": "exit-0", "swallow": "success"}[choices.ending]
        results.append(result)
    return "success" if "ok" in results else "exit-0"


def _step(choices, process, write):
    if choices.store != "nothing" and (mark := (yield "get", write)):
        return "skipped" if mark == "done" else "stopped"
    if before := {"started": "started", "done-before": "done"}.get(choices.store):
        yield "put", write, before
    source = choices.transfer_key if write == "transfer" else choices.key
    result = yield from _attempts(choices, process, write, source)
    if result == "ok" and choices.store in ("started", "done-after"):
        yield "put", write, "done"
    if result != "ok" and source == "counter":
        failures = yield "get", (write, "counter")
        yield "put", (write, "counter"), (failures or 0) + 1
    return result


def _attempts(choices, process, write, source):
    rekeyed = 0
    for attempt in range(3):
        looks = choices.look in ("strict", "lenient") or (choices.look == "on-retry" and attempt)
        if looks and (settled := (yield from _look(choices, write))):
            return settled
        varies = {"per-attempt": (process, attempt), "per-process": process}.get(source)
        if source in ("stored", "counter"):
            varies = yield "get", (write, source)
        if source == "stored" and not varies:
            yield "put", (write, source), (varies := process)
        answer = yield "write", write, None if source == "none" else (write, varies, rekeyed)
        if answer == "ok" or choices.retry == "never":
            break
        if choices.retry == f"rekey-{answer}":
            rekeyed += 1
        elif answer in ("500", "4xx") and choices.retry != "every-error":
            break
    return answer


def _look(choices, write):
    """The step's result, if the look settles it."""
    answer = yield "list", write
    return {"found": "ok", "empty": None, "503": None if choices.look == "lenient" else "stopped"}[answer]


def _compensate(choices):
    if choices.look != "no" and (settled := (yield from _look(choices, "transfer"))):
        return settled
    if choices.store != "nothing":
        yield "put", "payment", "cancelled"
    yield "write", "undo", "undo"
    return "stopped"
