"""Writes that complete or give back an earlier write of the same recording."""

from collections import Counter
from collections.abc import Iterable

from retrytrap.audit.calls import Call
from retrytrap.audit.write_index import WriteIndex
from retrytrap.model.findings import Effect
from retrytrap.model.movements import OPPOSITE, Flow
from retrytrap.model.recording import HOLD
from retrytrap.providers.answers import CommitState

_STEPS = ("capture", "finalize", "cancel", "void")
_RELEASES = ("cancel", "void")


def returned(calls: Iterable[Call], index: WriteIndex) -> Counter[Call]:
    """How much of each call's money a later write sent back."""
    wanted = {way_back: call for call in calls if (way_back := _way_back(call, index))}
    sums = Counter[Call]()
    for attempt in index.partition if wanted else ():
        moved = attempt.movement
        if (
            moved
            and attempt.state is CommitState.APPLIED
            and (call := wanted.get((attempt.target_id, moved.flow)))
        ):
            sums[call] += moved.amount or 0
    return sums


def effects_of(calls: list[Call], index: WriteIndex) -> list[Effect]:
    """In order. An effect's `seq` is its position in the recording, from 1."""
    own = {call.made for call in calls if not call.main.guard or call.scope.operation.nature == "money"}
    counted = [call for call in calls if call.state in (CommitState.APPLIED, CommitState.UNKNOWN)]
    unsure = {
        call.main.guard for call in counted if call.scope.operation.name == "capture" and not call.applied
    }
    effects = []
    by_way_back: dict[object, Effect] = {}
    for call in sorted(counted, key=lambda call: call.main.position):
        main, operation = call.main, call.scope.operation
        maybe_captured = call.held and call.made in unsure
        effect = Effect(
            operation=HOLD if call.held and not maybe_captured else operation.name,
            target=main.target,
            aliases=tuple(filter(None, (*main.names, main.guard))),
            amount=main.amount,
            currency=main.currency,
            object_id=call.made or None,
            # To capture a payment of one's own, or finalize an invoice, only completes that effect.
            moves_money=operation.nature in ("money", "guarded")
            and not (operation.name in _STEPS and main.target in own),
            certain=call.applied and not maybe_captured,
            seq=main.position + 1,
            releases=operation.name in _RELEASES,
        )
        effects.append(effect)
        if moved := main.movement:
            same_again = (main.scope, main.party_id, moved.amount)
            earlier = by_way_back.get((main.target_id, moved.flow)) or by_way_back.pop(
                (same_again, moved.flow), None
            )
            effect.gives_back = earlier.seq if earlier else None
            by_way_back[_way_back(call, index)] = by_way_back[same_again, OPPOSITE[moved.flow]] = effect
    return effects


def _way_back(call: Call, index: WriteIndex) -> tuple[int, Flow] | None:
    """The target and the flow of a write that would return this call's money."""
    name, moved = call.main.paid_as or call.made, call.main.movement
    return (index.aliases.target_id(call.scope.world, name), OPPOSITE[moved.flow]) if name and moved else None
