"""A fault as a scenario spells it: which requests it picks, and what it does to them."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from retrytrap.model.faults import Fault, FaultKind, When

Count = Annotated[int, Meta(ge=1)]

# kind: the values of `when` that it takes. The first is the default.
_WHEN: dict[FaultKind, tuple[When, ...]] = {
    "status": ("before-commit", "after-commit"),
    "close": ("before-commit", "after-commit"),
    "reset": ("before-commit", "after-commit"),
    "hang": ("before-commit", "after-commit"),
    "delay": ("before-commit", "after-commit"),
    "truncate": ("after-commit", "before-commit"),
    "garble": ("after-commit", "before-commit"),
    "drip": ("after-commit", "before-commit"),
    "stored-500": ("after-commit", "before-commit"),
    "crash": ("after-commit", "before-commit"),
    "in-flight": ("before-commit",),
    "late-commit": ("before-commit",),
    "stale-read": ("before-commit",),
    "expired-key": ("before-commit",),
}
_SECONDS: dict[FaultKind, float] = {"delay": 1, "drip": 1, "hang": 90, "in-flight": 5, "late-commit": 5}
_STATUS: dict[FaultKind, int] = {"stored-500": 500, "late-commit": 504}
_RANGE = re.compile(r"([1-9][0-9]{0,8})(?:(-)([1-9][0-9]{0,8})?)?")

TWIN_ONLY: tuple[FaultKind, ...] = ("stale-read", "expired-key")


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    # Which requests.
    match: str  # see faults.selector
    params: dict[str, Any] = {}  # all must be in the request
    target: str | None = None
    after: str | None = None  # dormant until a write that this selects has committed
    # Which of those. With none of the three, the first.
    attempt: Count | str | None = None  # 2, "2-4", "2-" or "always"
    call: Count | None = None  # every attempt of the nth call, so that an SDK's own retries run out
    probability: Annotated[float, Meta(gt=0, le=1)] | None = None
    optional: bool = False  # the run is conclusive even if it never fires
    # What happens.
    kind: FaultKind = "status"
    when: When | None = None
    status: Annotated[int, Meta(ge=200, le=599)] | None = None
    body: Any = None  # text, or anything else to be sent as JSON
    headers: dict[str, str | bool | int] = {}
    seconds: Annotated[float, Meta(ge=0, le=3600)] | None = None

    def __post_init__(self) -> None:
        if self.kind == "status" and self.status is None:
            raise ValueError("a fault needs a `status`, or a `kind` such as close")
        if self.when and self.when not in _WHEN[self.kind]:
            raise ValueError(f"a {self.kind} fault has its own timing: remove `when`")
        if self.seconds is not None and self.kind not in _SECONDS:
            raise ValueError(f"`seconds` goes only with these kinds: {', '.join(_SECONDS)}")
        if self.call and self.attempt:
            raise ValueError("give `attempt` or `call`, not both")
        if any(re.search(r"[\r\n\0]", f"{name}{value}") for name, value in self.headers.items()):
            raise ValueError("a header must fit on one line")
        self.attempts()
        if isinstance(self.attempt, str) and self.attempt.strip().isdecimal():
            force_setattr(self, "attempt", int(self.attempt))

    def __str__(self) -> str:
        fault = self.fault()
        what = " ".join(filter(None, (str(self.status or ""), str(fault).removeprefix("injected "))))
        which = f"call {self.call}" if self.call else f"attempt {self.attempt or 1}"
        target = f" on {self.target}" if self.target else ""
        return f"{what}, at {self.match}{target}, {f'probability {self.probability}' if self.probability else which}"

    def attempts(self) -> tuple[int, float]:
        """The first and last attempt that the rule picks."""
        spec = str(self.attempt or ("always" if self.probability else 1)).replace(" ", "").lower()
        match = _RANGE.fullmatch("1-" if spec == "always" else spec)
        if not match or (match[3] and int(match[3]) < int(match[1])):
            raise ValueError(f"`attempt` is {self.attempt!r}: write a number, 2-4, 2- or always")
        return int(match[1]), float(match[3] or ("inf" if match[2] else match[1]))

    def fault(self, path: str = "") -> Fault:
        """What the rule does to a request for this path."""
        when = self.when or _WHEN[self.kind][0]
        status = self.status or _STATUS.get(self.kind)
        refused_after_commit = when == "after-commit" and status and status < 500 and status not in (408, 409)
        stale_list = self.kind == "stale-read" and not path.endswith("/search")
        return Fault(
            kind=self.kind,
            when=when,
            plausible=not (refused_after_commit or stale_list or self.kind == "garble"),
            status=status,
            seconds=_SECONDS.get(self.kind) if self.seconds is None else self.seconds,
        )
