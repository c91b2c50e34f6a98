"""The truth about a generated program, from every history within a bound. It uses nothing of the product.

The bound. A history has one failing call, at any write of the first run:

- an answer that says nothing of the outcome: none (lost, or a 502), a 503, a 504, or the caller's own time-out,
  however long. It comes before or after the commit, on one attempt or on all in that run that share its key. A
  write with no key has one attempt. Every later read of that run may get a 503;
- any of those with a late commit: 409 under the same key until the write lands, just after the next read or the
  next write with another key, at exit, or at the latest two minutes after it was sent;
- a 429, on one attempt or on all that share its key;
- a 500, before or after the commit, which its key replays for ever. If it follows the commit, every later read of
  that run may get a 503;
- a 402 after the commit, likewise, on a write that is not a payment;
- a kill before or after the commit, and then a restart. If it follows the commit, every read of the restart may
  get a 503;
- a write that works, after which the next read, or every later read of that run, gets a 503.

The queue then runs the job once more, with its state and no fault, if it exited non-zero, an intended effect is
missing, it never learned of a commit, or it is an outbox, which always runs again. Reads that failed after an
answer that said nothing may go on failing in that run, and then the queue runs the job a last time on those terms.

Or a history has no fault: the job runs twice in a row; or two copies run at once, in every interleaving of their
steps; or one write takes nearly as long as its caller will wait, and a whole second copy runs meanwhile. A step is
a call, a read, write or swap of one stored value, or taking the lock. Each is atomic.

Time passes in back-offs, time-outs and failing calls, and between runs: each restart, retry or rerun comes at once,
or after 20 minutes, or after 3 hours. A history begins in an hour's first second, or in its last. It ends on the same
date, so no idempotency key expires. All clocks agree, and no process stalls between its calls.

A program is flawed if some history has one of these. Otherwise it is sound, even if it can lose work.

- A duplicate: an effect is made while an equal one stands, whatever is refunded later.
- An excess: a run ends with the saga's payment refunded and its transfer standing.
- A false claim: a run exits 0 with the line of success while an intended effect is missing. A late write has
  landed by then, and copies are judged once both have ended.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import inf

from tests.search.generated.logic import INTENDED, job
from tests.search.generated.world import Flaw, World

LOCAL_RACE = "two copies that switch between local steps"
SLOW_WRITE = "a second copy during a slow write"
HOUR_TURNS = "as the hour turns, "
STARTS = {"": 3600, HOUR_TURNS: 3599}
GAPS = {"": 0, " 20 minutes later": 1200, " 3 hours later": 10800}  # the last outlasts every lease
IN_DOUBT = ("no answer", "timeout", "503", "504")
SHOWN = {"no answer": "unknown", "429": "4xx", "402": "4xx"}  # else the kind itself
CALLS = ("list", "read", "write")


@dataclass(frozen=True)
class Fault:
    write: str
    kind: str
    when: str = "after"  # the commit, or "before" it, or "before a late" one
    every_attempt: bool = False
    failing_reads: float = 0
    lasting: bool = False  # the reads fail in the queue's run too

    def __str__(self):
        reads = {0: "", 1: ", then a read fails", inf: ", then reads fail"}[self.failing_reads]
        more = ", on every attempt" * self.every_attempt + reads + " for two runs" * self.lasting
        return f"{self.kind} {self.when} commit at {self.write}{more}"


@cache
def flaw(choices):
    """A short witness, or None if the program is sound. Plainer histories come first."""
    for start, now in STARTS.items():
        for name, history, detail in _histories(choices.workflow):
            try:
                history(choices, World(now=now), detail)
            except Flaw as found:
                return f"{start}{name}: {found}"
        if not {choices.key, choices.transfer_key} & {"5-minutes", "hour"}:
            break  # nothing else can tell one time of day from another
    return None


@cache
def _histories(workflow):
    faults = sorted(
        _faults(workflow), key=lambda fault: (fault.lasting, fault.failing_reads, "late" in fault.when)
    )
    return [
        ("run twice", _twice, None),
        *((fault, _failing, fault) for fault in faults),
        ("two copies", _copies, CALLS),
        (LOCAL_RACE, _copies, ("list", "write", "get", "put", "swap")),
        *((SLOW_WRITE, _run_first, Fault(each, "slow", "before")) for each in INTENDED[workflow]),
    ]


def _faults(workflow):
    for write in INTENDED[workflow]:
        for kind, when, every_attempt in product(IN_DOUBT, ("after", "before"), (False, True)):
            for failing_reads, lasting in ((0, False), (inf, False), (inf, True)):
                yield Fault(write, kind, when, every_attempt, failing_reads, lasting)
        for kind in IN_DOUBT:
            yield Fault(write, kind, "before a late")
        for kind, when in product(("kill", "500"), ("after", "before")):
            yield Fault(write, kind, when)
        for kind in "kill", "500":
            yield Fault(write, kind, failing_reads=inf)
        yield Fault(write, "ok", failing_reads=1)
        yield Fault(write, "ok", failing_reads=inf)
        for every_attempt in False, True:
            yield Fault(write, "429", "before", every_attempt)
            if write != "payment":
                yield Fault(write, "402", "after", every_attempt)


def _twice(choices, world, _):
    _run_first(choices, world)
    _come_back(choices, world, [("second run", 0)])


def _failing(choices, world, fault):
    ending = _run_first(choices, world, fault)
    runs = [("restart", fault.failing_reads)] * (ending == "killed")
    runs += [("queue's run", inf), ("queue's last run", 0)] if fault.lasting else [("queue's run", 0)]
    if _is_owed(choices, world, ending):
        _come_back(choices, world, runs)


def _is_owed(choices, world, ending):
    missing = not all(map(world.stands, INTENDED[choices.workflow]))
    return ending in ("killed", "exit-1") or world.unseen or missing or choices.ending == "outbox"


def _come_back(choices, before, runs):
    """Makes the first of these runs after each gap, and the others for as long as one is owed."""
    (process, failing_reads), *rest = runs
    for later, gap in GAPS.items():
        world = before.copy()
        world.wait(gap)
        ending = _run_whole(choices, world, process + later, failing_reads=failing_reads)
        if rest and _is_owed(choices, world, ending):
            _come_back(choices, world, rest)
        if world.clock_reads == before.clock_reads:
            break  # a run that never asks the time goes the same way after any gap


def _run_first(choices, world, fault=None):
    return _run_whole(choices, world, "first run", fault)


def _run_whole(choices, world, process, fault=None, failing_reads=0):
    try:
        endings = _run(choices, world, process, fault, failing_reads)
        world.land()
        if "killed" not in endings:
            world.judge(INTENDED[choices.workflow], endings)
    except Flaw as found:
        raise Flaw(f"{found} in the {process}") from None
    world.locked = False
    return endings[0]


def _run(choices, world, process, fault=None, failing_reads=0):
    """How the run ended, and then how a copy that overtook it did."""
    steps, answer, struck, others = job(choices, process), None, None, []
    while answer != "kill":
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return [end.value, *others]
        first = fault and not struck and step[:2] == ("write", fault.write)
        if first and fault.kind == "slow":
            struck = step
            world.wait(choices.timeout - 1)
            others = [] if world.locked else _run(choices, world, "second copy")
            answer = world.answer(step)
        elif first or (step == struck and fault.every_attempt and step[2]):
            struck, failing_reads = step, fault.failing_reads
            answer = _strike(world, fault, *step[1:])
            world.wait(choices.timeout if fault.kind == "timeout" else 1)
        elif failing_reads and step[0] in ("list", "read"):
            answer, failing_reads = "503", failing_reads - 1
        else:
            answer = world.answer(step)
    return ["killed"]


def _strike(world, fault, write, key):
    if fault.when == "after":
        world.apply(write, key)
    if fault.when == "before a late":
        world.late, world.lands_by = (write, key), world.now + 120
    if fault.kind == "ok":
        world.unseen -= {write}
    if fault.kind == "500" and key:
        world.answers[key] = "500"
    return SHOWN.get(fault.kind, fault.kind)


def _copies(choices, start, switches):
    """Every interleaving in which a copy may be overtaken just before a step of the kinds in `switches`."""

    @cache
    def after(copy, answers):
        # A generator cannot be forked, so a copy's state is the answers that it has had.
        steps = job(choices, f"copy {copy}")
        try:
            return [steps.send(answer) for answer in (None, *answers)][-1]
        except StopIteration as end:
            return "end", end.value

    todo, seen = [(start, ((), ()))], set()
    while todo:
        before, had = todo.pop()
        steps = [after(copy, had[copy]) for copy in (0, 1)]
        if all(step[0] == "end" for step in steps):
            before.judge(INTENDED[choices.workflow], [step[1] for step in steps])
        for copy, step in enumerate(steps):
            if step[0] == "end" or (step[0] == "lock" and before.locked):
                continue
            world, answers = before.copy(), had[copy]
            world.now = start.now + copy  # the second may read the clock a moment later
            while True:
                answers += (world.answer(step),)
                step = after(copy, answers)
                if step[0] in ("end", *switches):
                    break
            world.locked &= step[0] != "end"
            now = (answers, had[1]) if copy == 0 else (had[0], answers)
            if (state := (world.frozen(), now)) not in seen:
                seen.add(state)
                todo.append((world, now))
