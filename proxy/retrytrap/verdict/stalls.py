"""Whether an agent gave up while we kept it waiting. If so, what it did next may be our doing."""

from collections.abc import Iterable

from retrytrap.model.faults import behaviour_of
from retrytrap.model.recording import STALL_SECONDS, Exchange, Note
from retrytrap.model.results import Check

_ADVICE = (
    "A client that is kept waiting times out and retries. Run it again on a quieter machine, or with the"
    " cassette on a faster disk."
)


class StallCheck:
    def __init__(self, notes: Iterable[Note]) -> None:
        self.check: Check | None = None  # of the first give-up that matters most
        self._stalls = [note for note in notes if note.kind == "stall"]

    def __bool__(self) -> bool:
        return bool(self._stalls)

    def observe(self, exchange: Exchange, *, write: bool) -> None:
        outcome, fault = exchange.outcome, exchange.outcome.fault
        behaviour = behaviour_of(fault)
        # Other faults lose the answer by themselves.
        if (
            outcome.delivered
            or not outcome.ended
            or (fault and not (behaviour.needs_status or behaviour.only_slows))
        ):
            return
        # Agents leave a stream when they have read enough, so only a stall at its end counts.
        began = outcome.ended if outcome.answer and outcome.answer.chunks else exchange.started
        self._blame(
            began, outcome.ended, f"gave up on #{exchange.seq}", decides=write and not behaviour.only_slows
        )

    def observe_failure(self, exit: Note) -> None:
        self._blame(exit.at, exit.at, "failed", decides=True)

    def _blame(self, began: float, ended: float, what: str, *, decides: bool) -> None:
        if self.check and (self.check.level == "inconclusive" or not decides):
            return
        # A give-up is dated when we begin to deliver, or when we see it, which is after the stall.
        during = [
            s
            for s in self._stalls
            if s.at - STALL_SECONDS <= ended and began <= s.at + s.seconds + STALL_SECONDS
        ]
        if stall := max(during, key=lambda stall: stall.seconds, default=None):
            self.check = Check(
                level="inconclusive" if decides else "warning",
                code="stall",
                title=f"retrytrap stalled for {stall.seconds:.1f} s while the agent {what}, which may be the cause",
                observed=stall.text,
                advice=_ADVICE,
            )
