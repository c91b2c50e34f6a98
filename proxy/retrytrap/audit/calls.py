"""Groups attempts into calls: by key, or by the one object that they made or acted on."""

from dataclasses import dataclass, field

from retrytrap.audit.attempts import NEVER, Attempt
from retrytrap.audit.evidence import Ref
from retrytrap.audit.scopes import Scope
from retrytrap.providers.answers import CommitState


@dataclass(eq=False, slots=True)
class Call:
    """Attempts that can have only one effect between them."""

    attempts: list[Attempt]
    main: Attempt  # the one that tells most
    # Or APPLIED, REPLAYED (by a request that we never saw), UNKNOWN or MISSED.
    state: CommitState = CommitState.NOT_APPLIED
    made: str = ""
    doubted: bool = False
    known_at: float = NEVER  # when the agent learned that it had taken effect
    cleared_at: float = NEVER  # when the agent learned that it had not
    reads: list[Ref] = field(default_factory=list)  # that settled it, or told the agent

    @property
    def started(self) -> float:
        return self.attempts[0].started

    @property
    def ended(self) -> float:
        return self.attempts[-1].ended

    @property
    def applied(self) -> bool:
        return self.state <= CommitState.REPLAYED


def group_into_calls(attempts: list[Attempt], scope: Scope) -> list[Call]:
    calls: list[Call] = []
    by_key: dict[str, Call] = {}
    by_object: dict[str, Call] = {}
    for attempt in sorted(attempts, key=lambda attempt: attempt.started):
        # What an unknown API's answer names may be the thing that it acted on.
        name = attempt.guard or ("" if scope.operation.nature == "unclassified" else attempt.made)
        call = by_object.get(name)
        keyed = by_key.get(attempt.key)
        if call is None and keyed and not (attempt.made and keyed.made and attempt.made != keyed.made):
            call = keyed
        if call is None:
            calls.append(call := Call([], attempt))
        call.attempts.append(attempt)
        call.made = call.made or attempt.made
        if name:
            by_object[name] = call
        if attempt.key:
            by_key[attempt.key] = call
    return calls
