"""Writes that complete or give back an earlier write of the same recording."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from retrytrap.audit.attempts import NEVER, Attempt
from retrytrap.audit.calls import Call
from retrytrap.audit.write_index import WriteIndex
from retrytrap.model.findings import Effect
from retrytrap.model.movements import OPPOSITE
from retrytrap.model.recording import HOLD, Declared
from retrytrap.providers.answers import CommitState
from retrytrap.providers.operations import MOVES_MONEY

_STEPS = ("capture", "finalize", "cancel", "void")
_RELEASES = ("cancel", "void")


def returns_of(calls: Iterable[Call], index: WriteIndex) -> dict[Call, list[tuple[float, int]]]:
    """When later writes sent each call's money back, and how much."""
    wanted: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in sorted(set(calls), key=lambda call: call.started):
        for way_back in _ways_back(call, index):
            wanted[way_back].append(call)
    found: defaultdict[Call, list[tuple[float, int]]] = defaultdict(list)
    for attempt in index.partition if wanted else ():
        if attempt.state is CommitState.APPLIED and (moved := attempt.movement):
            candidates = next(filter(None, map(wanted.get, _ways(attempt))), [])
            if earlier := bisect_left(candidates, attempt.started, key=lambda call: call.started):
                found[candidates[earlier - 1]].append((attempt.started, moved.amount or 0))
    return found


def effects_of(calls: list[Call], index: WriteIndex, declared: Sequence[Declared]) -> list[Effect]:
    """In order. An effect's `seq` is its position in the recording, from 1."""
    own = {call.made for call in calls if not call.main.guard or call.scope.operation.nature == "money"}
    counted = [call for call in calls if call.state in (CommitState.APPLIED, CommitState.UNKNOWN)]
    unsure = {
        call.main.guard for call in counted if call.scope.operation.name == "capture" and not call.applied
    }
    effects = []
    named: set[tuple[int, str]] = set()
    by_way_back: dict[Hashable, Effect] = {}
    for call in sorted(counted, key=lambda call: call.main.position):
        main, operation = call.main, call.scope.operation
        maybe_captured = call.held and call.made in unsure
        # An undescribed API may answer a repeat with the object that the first made.
        maybe_same = operation.nature == "unclassified" and (main.scope, call.made) in named
        named.update([(main.scope, call.made)] if call.made else [])
        effect = Effect(
            operation=HOLD if call.held and not maybe_captured else operation.name,
            target=main.target,
            aliases=tuple(filter(None, (*main.names, main.guard))),
            amount=main.amount,
            currency=main.currency,
            object_id=call.made or None,
            # To capture a payment of one's own, or finalize an invoice, only completes that effect.
            moves_money=operation.nature in MOVES_MONEY
            and not (operation.name in _STEPS and main.target in own),
            certain=call.applied and not maybe_captured and not maybe_same,
            seq=main.position + 1,
            known=call.known_at < NEVER,
            releases=operation.name in _RELEASES,
            honours_keys=call.scope.keys.honoured and bool(call.main.key or not call.main.by_tool),
        )
        effects.append(effect)
        earlier = next(filter(None, map(by_way_back.get, _ways(main))), None)
        if earlier and earlier.gives_back is None:
            effect.gives_back = earlier.seq
        by_way_back.update(dict.fromkeys(_ways_back(call, index), effect))
    return effects


def _ways(write: Attempt) -> list[Hashable]:
    """A write returns money by naming what moved it, or by the same operation with the opposite sign."""
    moved = write.movement
    return (
        [(write.target_id, moved.flow), (write.scope, write.party_id, moved.amount, moved.flow)]
        if moved
        else []
    )


def _ways_back(call: Call, index: WriteIndex) -> list[Hashable]:
    main = call.main
    if not (moved := main.movement) or OPPOSITE[moved.flow] not in index.flows:
        return []
    back, name = OPPOSITE[moved.flow], main.paid_as or call.made
    by_name: list[Hashable] = [(index.aliases.target_id(call.scope.world, name), back)] if name else []
    return [*by_name, (main.scope, main.party_id, moved.amount, back)]
