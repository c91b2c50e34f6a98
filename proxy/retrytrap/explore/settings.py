"""What a search covers, and what it may spend."""

import os
from dataclasses import dataclass, field

from retrytrap.model.faults import FAULTS, HOLD_SECONDS
from retrytrap.model.results import CONVICTIONS, TrialResult

# For --only and --skip: the trials of one fault, and then those that plan.py builds of more.
KINDS = (
    *dict.fromkeys(spec.option for behaviour in FAULTS.values() for spec in behaviour.trials),
    "read",
    "next-call",
    "rerun",
    "copies",
    "expired-key",
)
OPT_IN = ("expired-key", "redeliver")


@dataclass(frozen=True, kw_only=True)
class Settings:
    kinds: frozenset[str] = frozenset(KINDS) - frozenset(OPT_IN)
    asked: frozenset[str] = frozenset()  # the kinds that the user named
    skipped: frozenset[str] = frozenset()  # and those that the user ruled out
    hold: float = HOLD_SECONDS
    fail_fast: bool = False
    depth: int = 1
    repeats: int = 1
    require_progress: bool = False
    reset: str = ""  # a shell command, run before each start
    # Most of a trial is spent waiting out the agent's backoff.
    jobs: int = field(default_factory=lambda: min(2 * (os.cpu_count() or 1), 16))
    shard: tuple[int, int] = (1, 1)
    max_trials: int | None = None
    max_seconds: float | None = None
    plan_only: bool = False
    resume: bool = False

    @property
    def failing(self) -> tuple[TrialResult, ...]:
        return (*CONVICTIONS, "gave-up") if self.require_progress else CONVICTIONS
