"""What a generated program is made of, and a seeded sample of such programs."""

import random
from dataclasses import asdict, dataclass, replace

from tests.search.generated.logic import EXPIRING
from tests.search.generated.model import LOCAL_RACE, flaw

KEYS = (
    "none",
    "ticket",
    "per-attempt",  # random
    "per-process",  # random
    "stored",  # random, and stored before it is sent
    "counter",  # the ticket and a stored count of the runs in which the write failed
    *("5-minutes", "hour", "date"),  # the ticket and the time of the attempt
)
OPTIONS = {
    # A chain is a payment and then a transfer. A saga also refunds the payment if the transfer is refused.
    "workflow": ("refund", "payment", "chain", "equal-batch", "mixed-batch", "saga"),
    "key": KEYS,
    "transfer_key": KEYS,
    # Three attempts. Each "rekey" is "unknown", and also retries what it names, under a new key.
    "retry": (
        *("never", "unknown", "every-error"),
        *("rekey-timeout", "rekey-500", "rekey-503", "rekey-504", "rekey-4xx"),
    ),
    "timeout": (5, 60, 600),  # seconds, for a write
    "backoff": (0, 20, 600),  # seconds between attempts
    # For each write. "started" stops at a write that was started and is not known to be done. The last three
    # do so only for `expiry` seconds, and then send it again, "sweeper-rekey" under a new key. Only a lease
    # is claimed atomically.
    "store": ("nothing", "done-after", "started", "done-before", *EXPIRING),
    "expiry": (120, 900, 7200),
    "state": ("files", "sqlite"),
    # A list before each attempt. If it fails, "lenient" goes on and the others stop. "recent" lists only
    # the last five minutes.
    "look": ("no", "strict", "lenient", "on-retry", "recent"),
    # A read of what a write made. If it fails, the write counts as done, fails, or gets its next attempt.
    "readback": ("no", "ignore", "fail", "again", "again-rekey"),
    "lock": ("no", "yes"),
    # After a failure. All but the first exit 0, and "swallow" prints the line of success. An outbox prints one
    # neutral line whatever happened.
    "ending": ("exit-1", "honest", "swallow", "outbox"),
}
# Flaws that chance seldom draws alone: the choices that can have each, and the one change that cures it.
RARE = {
    "lease": ({"store": ("lease",)}, {"expiry": 86400}),
    "sweeper": ({"store": ("sweeper", "sweeper-rekey")}, {"expiry": 86400}),
    "key from the time": ({"key": ("5-minutes", "hour")}, {"key": "date"}),
    "look-back": ({"look": ("recent",)}, {"look": "strict"}),
    "long time-out": ({"retry": ("rekey-timeout",), "timeout": (60, 600)}, {"retry": "unknown"}),
    "long back-off": ({"backoff": (600,), "look": ("recent",)}, {"backoff": 0}),
    "gateway": ({"retry": ("rekey-503", "rekey-504")}, {"retry": "unknown"}),
    "read-back": ({"readback": ("again", "again-rekey")}, {"readback": "no"}),
    LOCAL_RACE: ({"lock": ("no",)}, {"lock": "yes"}),
}


@dataclass(frozen=True)
class Choices:
    workflow: str = "refund"
    key: str = "ticket"
    transfer_key: str = "ticket"
    retry: str = "unknown"
    timeout: int = 60
    backoff: int = 0
    store: str = "nothing"
    expiry: int = 900
    state: str = "files"
    look: str = "no"
    readback: str = "no"
    lock: str = "no"
    ending: str = "exit-1"

    def __str__(self):
        """The argument of program.py. It leaves out what has no bearing, so equal programs read the same."""
        chosen = asdict(self)
        if self.workflow not in ("chain", "saga"):
            del chosen["transfer_key"]
        if self.retry == "never" and not self.readback.startswith("again"):
            del chosen["backoff"]
        if self.store not in EXPIRING:
            del chosen["expiry"]
        if self.store == "nothing" and not {self.key, chosen.get("transfer_key")} & {"stored", "counter"}:
            del chosen["state"]
        return ",".join(f"{name}={value}" for name, value in chosen.items())


def sample(count, seed=16):
    """Distinct programs, sound and flawed in turn. A longer sample begins with the shorter one.

    Most flawed draws are flawed many times over, and easy. So half of the flawed programs are near misses of the
    sound one before them, and the others have each rare flaw in turn.
    """
    dice, found = random.Random(seed), {}
    while (index := len(found)) < count:
        if index % 4 == 3:
            kind = list(RARE)[index // 4 % len(RARE)]
            fits = flawed_only_by(kind, choices := draw(dice, RARE[kind][0]))
        elif index % 4 == 1:
            near = list(found.values())[-1]
            choices = _neighbour(dice, near) if dice.random() < 0.99 else draw(dice)  # it may have none
            fits = flaw(choices)
        else:
            fits = not flaw(choices := draw(dice))
        if fits:
            found.setdefault(str(choices), choices)
    return list(found.values())


def flawed_only_by(kind, choices):
    needs, cure = RARE[kind]
    return (
        all(getattr(choices, name) in values for name, values in needs.items())
        and (witness := flaw(choices)) is not None
        and (kind != LOCAL_RACE or witness.startswith(kind))  # a lock cures other races too
        and flaw(replace(choices, **cure)) is None
    )


def draw(dice, narrowed=()):
    return Choices(**{name: dice.choice(values) for name, values in (OPTIONS | dict(narrowed)).items()})


def _neighbour(dice, choices):
    name, value = dice.choice([(name, value) for name, values in OPTIONS.items() for value in values])
    return replace(choices, **{name: value})
