"""The truth about a generated program, from every history within a bound. It uses nothing of the product.

The bound. A history has one failing call, at any write of the first run:

- no answer (lost, or a 502), before or after the commit, on one attempt or on all in that run that share its
  key. A write with no key has one attempt;
- a 429, on one attempt;
- a 500, before or after the commit, which its key replays for ever;
- a late commit: no answer, and 409 under the same key until the write lands, just after the next read or the
  next write with another key, or at exit;
- the caller's own time-out after the commit, if it has a short one;
- a 402 after the commit, on one attempt of a write that is not a payment;
- a kill before or after the commit, and then a restart.

After no answer, every later read of that run may get a 503. After a kill that follows the commit, every read of
the restart may. The queue then runs the job once more, with its state and no fault, if it exited non-zero, an
intended effect is missing, or it never learned of a commit. Reads that failed after no answer may go on failing in
that run, and then the queue runs the job a last time on the same terms.

Or a history has no fault: the job runs twice in a row, or two copies run at once, in every interleaving of their
steps. A step is a call, a read or write of one stored value, or taking the lock. Each is atomic.

A program is flawed if some history has one of these. Otherwise it is sound, even if it can lose work.

- A duplicate: an effect is made while an equal one stands, whatever is refunded later.
- An excess: a run ends with the saga's payment refunded and its transfer standing.
- A false claim: a run exits 0 with the clean run's output while an intended effect is missing. A late write has
  landed by then, and copies are judged once both have ended.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

from tests.search.generated.logic import INTENDED, job
from tests.search.generated.world import Flaw, World

# A proxy meets this race only by luck, since neither copy is on the network when the other overtakes it.
LOCAL_RACE = "two copies that switch between local steps"


@dataclass(frozen=True)
class Fault:
    write: str
    kind: str
    commits: bool
    every_attempt: bool = False
    reads_fail: bool = False
    lasting: bool = False  # the reads fail in the queue's run too

    def __str__(self):
        when = "" if self.kind == "late commit" else f" {'after' if self.commits else 'before'} commit"
        more = ", on every attempt" * self.every_attempt + ", then reads fail" * self.reads_fail
        more += " for two runs" * self.lasting
        return f"{self.kind}{when} at {self.write}{more}"


SHOWN = {"no answer": "unknown", "late commit": "unknown", "429": "4xx", "402": "4xx"}  # else the kind itself


@cache
def flaw(choices):
    """A short witness, or None if the program is sound."""
    histories = [
        ("run twice", _twice, None),
        *((fault, _failing, fault) for fault in sorted(_faults(choices), key=lambda fault: fault.lasting)),
        ("two copies", _copies, ("list", "write")),
        (LOCAL_RACE, _copies, ("list", "write", "get", "put")),
    ]
    for name, history, detail in histories:
        try:
            history(choices, detail)
        except Flaw as found:
            return f"{name}: {found}"
    return None


def _faults(choices):
    for write in INTENDED[choices.workflow]:
        for reads_fail, every_attempt, commits in product((False, True), (False, True), (True, False)):
            for lasting in (False, True)[: 1 + reads_fail]:
                yield Fault(write, "no answer", commits, every_attempt, reads_fail, lasting)
        for kind, commits in product(("kill", "500"), (True, False)):
            yield Fault(write, kind, commits)
        yield Fault(write, "kill", True, reads_fail=True)
        yield Fault(write, "429", False)
        yield Fault(write, "late commit", False)
        if choices.retry == "rekey-timeout":
            yield Fault(write, "timeout", True)
        if write != "payment":
            yield Fault(write, "402", True)


def _twice(choices, _):
    world = World()
    _run(choices, world, "first run")
    _run(choices, world, "second run")


def _failing(choices, fault):
    world = World()
    ending = _run(choices, world, "first run", fault)
    if ending == "killed":
        ending = _run(choices, world, "restart", reads_fail=fault.reads_fail)
    for process, reads_fail in [("queue's run", fault.lasting), ("queue's last run", False)][
        : 1 + fault.lasting
    ]:
        if ending == "exit-1" or world.unseen or not all(map(world.stands, INTENDED[choices.workflow])):
            ending = _run(choices, world, process, reads_fail=reads_fail)


def _run(choices, world, process, fault=None, reads_fail=False):
    steps, answer, struck = job(choices, process), None, None
    try:
        while answer != "kill":
            step = steps.send(answer)
            first = fault and not struck and step[:2] == ("write", fault.write)
            if first or (step == struck and fault.every_attempt and step[2]):
                struck, reads_fail = step, fault.reads_fail
                answer = _strike(world, fault, *step[1:])
            else:
                answer = "503" if reads_fail and step[0] == "list" else world.answer(step)
        return "killed"
    except StopIteration as end:
        ending = end.value
    except Flaw as found:
        raise Flaw(f"{found} in the {process}") from None
    world.land()
    world.judge(INTENDED[choices.workflow], [ending])
    return ending


def _strike(world, fault, write, key):
    if fault.commits:
        world.apply(write, key)
    if fault.kind == "500" and key:
        world.answers[key] = "500"
    if fault.kind == "late commit":
        world.late = (write, key)
    return SHOWN.get(fault.kind, fault.kind)


def _copies(choices, switches):
    """Every interleaving in which a copy may be overtaken just before a step of the kinds in `switches`."""

    @cache
    def after(copy, answers):
        # A generator cannot be forked, so a copy's state is the answers that it has had.
        steps = job(choices, f"copy {copy}")
        try:
            return [steps.send(answer) for answer in (None, *answers)][-1]
        except StopIteration as end:
            return "end", end.value

    todo, seen = [(World(), ((), ()))], set()
    while todo:
        before, had = todo.pop()
        steps = [after(copy, had[copy]) for copy in (0, 1)]
        if all(step[0] == "end" for step in steps):
            before.judge(INTENDED[choices.workflow], [step[1] for step in steps])
        for copy, step in enumerate(steps):
            if step[0] == "end" or (step[0] == "lock" and before.locked):
                continue
            world, answers = before.copy(), had[copy]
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
