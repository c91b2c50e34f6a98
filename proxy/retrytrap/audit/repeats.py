"""Calls that may all be one intent, and why."""

from dataclasses import dataclass
from enum import Enum

from retrytrap.audit.calls import Call
from retrytrap.providers.operations import Nature


class Relation(Enum):
    SAME_ID = "proven: the calls carry the same id, in a field that `audit.id_fields` names"
    SAME_KEY = "proven: one idempotency key was applied more than once"
    UNDECLARED = "proven: the scenario declares fewer of these effects"
    RERUN = "proven: the same command ran again"
    REDELIVERED = "proven: the same webhook was delivered again"
    EQUAL = "inferred: the same operation, target and amount"
    RAN_AGAIN = (
        "inferred: a similar write, made after a restart, by another copy or for a redelivered webhook"
    )
    UNCLEAR = (
        "inferred: the same operation, target and amount, after one that was pending or had seemed to fail"
    )
    WHILE_PENDING = "inferred: an equal movement by another operation, after one that was pending"
    UNLINKED = "inferred: the same operation and amount, on targets that the recording cannot tell apart"
    LATE = "inferred: the same operation, target and amount, more than `audit.window` apart"
    AMBIGUOUS = "inferred: the same operation, target and amount, though it may be the retry of another call"
    OTHER_AMOUNT = "inferred: the same operation and target, with another amount"
    OTHER_ROUTE = "inferred: an equal movement or message by another operation, card or account"
    SAME_TEXT = "inferred: the same text, to a target that the scenario does not declare"
    REWORDED = "inferred: another write to the same place"


AFTER_PENDING = (Relation.UNCLEAR, Relation.WHILE_PENDING)


@dataclass(eq=False, slots=True)
class Repeat:
    calls: list[Call]
    relation: Relation = Relation.EQUAL
    in_doubt: bool = False
    intended: int = 1

    @property
    def nature(self) -> Nature:
        """An object's state guards it only against its own operation."""
        operations = {call.scope.operation for call in self.calls}
        natures = {operation.nature for operation in operations}
        return natures.pop() if len(operations) == 1 or natures == {"effect"} else "money"
