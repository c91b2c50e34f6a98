"""When a run gave the agent the same work again: by a restart, a copy, or a webhook that was delivered again."""

from bisect import bisect_right

from retrytrap.audit.attempts import NEVER
from retrytrap.audit.repeats import Relation
from retrytrap.model.recording import Recording, restarts_service


class Rounds:
    def __init__(self, recording: Recording) -> None:
        scenario, notes = recording.header.scenario or {}, recording.notes
        launches = [note.at for note in notes if note.kind == "launch"]
        deliveries = sorted((note.at, note.text) for note in notes if note.kind == "webhook")
        # When the command was started for the last time, if the scenario runs it twice.
        self.rerun_began = launches[-1] if len(launches) > 1 and scenario.get("rerun") is True else NEVER
        self._launches = launches
        self._crashes = [note.at for note in notes if restarts_service(note)]
        self.exits = [note.at for note in notes if note.kind == "exit"]
        self._relaunched = len(launches) > 1
        self.copied = self._relaunched and scenario.get("copies", 1) != 1
        self._delivered = [at for at, _ in deliveries]
        self._events = [event for _, event in deliveries]
        self._distinct_events = len(set(self._events))

    def __bool__(self) -> bool:
        return self._relaunched or bool(self._crashes) or self._distinct_events < len(self._events)

    def between(self, first: float, later: float) -> Relation | None:
        """How calls at these times may be the same work. Nothing on the wire says which copy made a call."""
        one, other = self._deliveries_before(first, later)
        # A handler that works in the background may make both calls after the last delivery.
        in_background = one == other > 0 and self._distinct_events == 1
        if in_background or self._is_redelivery(one, other):
            return Relation.REDELIVERED
        return Relation.RAN_AGAIN if self.copied or self._is_restart(first, later) else None

    def is_relaunch(self, first: float, later: float) -> bool:
        """Whether the command or a service was started between these times, after an exit.

        A copy may only be slow to start.
        """
        launches = self._launches[bisect_right(self._launches, first) : bisect_right(self._launches, later)]
        return any(bisect_right(self.exits, at) for at in launches) or _has_between(
            self._crashes, first, later
        )

    def surely_again(self, first: float, later: float) -> bool:
        restarted = self._is_restart(first, later) and not self.copied
        return restarted or self._is_redelivery(*self._deliveries_before(first, later))

    def _deliveries_before(self, first: float, later: float) -> tuple[int, int]:
        return bisect_right(self._delivered, first) - 1, bisect_right(self._delivered, later) - 1

    def _is_redelivery(self, one: int, other: int) -> bool:
        return min(one, other) >= 0 and one != other and self._events[one] == self._events[other]

    def _is_restart(self, first: float, later: float) -> bool:
        is_relaunch = self._relaunched and _has_between(self.exits, first, later)
        return is_relaunch or _has_between(self._crashes, first, later)


def _has_between(times: list[float], first: float, later: float) -> bool:
    return bisect_right(times, first) != bisect_right(times, later)
