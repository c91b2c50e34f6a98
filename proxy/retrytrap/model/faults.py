"""The kinds of fault."""

from typing import Literal

from msgspec import Struct

FaultKind = Literal[
    "status",
    "close",
    "reset",
    "hang",
    "delay",
    "truncate",
    "garble",
    "drip",
    "stored-500",
    "in-flight",
    "late-commit",
    "stale-read",
    "expired-key",
    "crash",
]
When = Literal["before-commit", "after-commit"]


class Fault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A failure that we injected into one exchange."""

    kind: FaultKind
    when: When
    plausible: bool = True  # False: adversarial, since nothing shows the real API doing it
    status: int | None = None
    seconds: float | None = None
    echo: bool = False  # follows from an earlier fault: the 409 of a held key, a stored 500 replayed

    def __str__(self) -> str:
        name = "injected" if self.kind == "status" else self.kind
        if self.echo or self.kind in ("in-flight", "late-commit", "stale-read", "expired-key"):
            return name
        return f"{name} {self.when.replace('-', ' ')}"
