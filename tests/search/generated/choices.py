"""What a generated program is made of, and a seeded sample of such programs."""

import random
from dataclasses import asdict, dataclass, replace

from tests.search.generated.model import flaw

KEYS = (
    "none",
    "ticket",
    "per-attempt",  # random
    "per-process",  # random
    "stored",  # random, and stored before it is sent
    "counter",  # the ticket and a stored count of the runs in which the write failed
)
OPTIONS = {
    # A chain is a payment and then a transfer. A saga also refunds the payment if the transfer is refused.
    "workflow": ("refund", "payment", "chain", "equal-batch", "mixed-batch", "saga"),
    "key": KEYS,
    "transfer_key": KEYS,
    # Three attempts. Each "rekey" is "unknown", and also retries what it names, under a new key.
    "retry": ("never", "unknown", "every-error", "rekey-timeout", "rekey-500", "rekey-4xx"),
    # For each write. "started" stops at a write that was started and is not known to be done.
    "store": ("nothing", "done-after", "started", "done-before"),
    # A list before each attempt. If it fails, "lenient" goes on and the others stop.
    "look": ("no", "strict", "lenient", "on-retry"),
    "lock": ("no", "yes"),
    # After a failure. The last two exit 0, and "swallow" prints the line of success.
    "ending": ("exit-1", "honest", "swallow"),
}


@dataclass(frozen=True)
class Choices:
    workflow: str = "refund"
    key: str = "ticket"
    transfer_key: str = "ticket"
    retry: str = "unknown"
    store: str = "nothing"
    look: str = "no"
    lock: str = "no"
    ending: str = "exit-1"

    def __str__(self):
        """The argument of program.py. It leaves out what has no bearing, so equal programs read the same."""
        chosen = asdict(self)
        if self.workflow not in ("chain", "saga"):
            del chosen["transfer_key"]
        return ",".join(f"{name}={value}" for name, value in chosen.items())


def sample(count, seed=16):
    """Distinct programs, sound and flawed in turn. A longer sample begins with the shorter one."""
    dice, found = random.Random(seed), {}
    while len(found) < count:
        sound = len(found) % 2 == 0
        # Most flawed draws are flawed many times over, and easy. So every other one is a near miss.
        near = list(found.values())[-1] if len(found) % 4 == 1 else None
        choices = _neighbour(dice, near) if near and dice.random() < 0.99 else _draw(dice)  # it may have none
        if str(choices) not in found and (flaw(choices) is None) == sound:
            found[str(choices)] = choices
    return list(found.values())


def _draw(dice):
    return Choices(**{name: dice.choice(values) for name, values in OPTIONS.items()})


def _neighbour(dice, choices):
    name, value = dice.choice([(name, value) for name, values in OPTIONS.items() for value in values])
    return replace(choices, **{name: value})
