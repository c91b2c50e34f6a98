"""What calls did, counted once however often it was asked for, and which of them gave money back."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from retrytrap.history.attempts import NEVER, Write
from retrytrap.history.calls import Call
from retrytrap.history.writes import WriteIndex
from retrytrap.model.money import OPPOSITE
from retrytrap.model.recording import HOLD
from retrytrap.providers.answers import CommitState
from retrytrap.providers.operations import MOVES_MONEY

_STEPS = ("capture", "finalize", "cancel", "void")
_RELEASES = ("cancel", "void")


class Effect(Struct, kw_only=True, gc=False):
    operation: str
    target: str | None
    target_id: int = 0  # equal for equal targets, however they were named
    aliases: tuple[str, ...] = ()  # the ids by which its own request and answer name the target
    amount: int | None
    currency: str | None
    object_id: str | None
    moves_money: bool  # or adds a debt or a credit
    certain: bool = True  # False: the outcome is unknown
    seq: int
    gives_back: int | None = None  # the seq of the effect whose money it returns
    known: bool = True  # False: the agent never learned that it had taken effect
    releases: bool = False  # it ends a hold or a debt
    honours_keys: bool = True  # its API is known to, and it is not an MCP tool's call with no key
    best_effort: bool = False


def effect_of(call: Call) -> Effect:
    """What the call does if it is applied, taken apart from the calls around it."""
    main, write, operation = call.main, call.write, call.scope.operation
    return Effect(
        operation=operation.name,
        target=write.target,
        target_id=write.target_id,
        aliases=tuple(filter(None, (*write.names, write.guard))),
        amount=write.amount,
        currency=write.currency,
        object_id=call.made or None,
        moves_money=operation.nature in MOVES_MONEY,
        certain=call.applied,
        seq=main.position + 1,
        known=call.known_at < NEVER,
        releases=operation.name in _RELEASES,
        honours_keys=call.scope.keys.honoured and bool(main.key or not main.by_tool),
        best_effort=write.best_effort,
    )


def returns_of(calls: Iterable[Call], writes: WriteIndex) -> dict[Call, list[tuple[float, int]]]:
    """When later writes sent each call's money back, and how much."""
    wanted: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in sorted(set(calls), key=lambda call: call.started):
        for way_back in _ways_back(call, writes):
            wanted[way_back].append(call)
    found: defaultdict[Call, list[tuple[float, int]]] = defaultdict(list)
    for attempt in writes if wanted else ():
        if attempt.state is CommitState.APPLIED and (moved := attempt.write.movement):
            candidates = next(filter(None, map(wanted.get, _ways(attempt.write))), [])
            if earlier := bisect_left(candidates, attempt.started, key=lambda call: call.started):
                found[candidates[earlier - 1]].append((attempt.started, moved.amount or 0))
    return found


def effects_of(calls: list[Call], writes: WriteIndex) -> list[Effect]:
    own = {call.made for call in calls if not call.write.guard or call.scope.operation.nature == "money"}
    counted = [call for call in calls if call.state in (CommitState.APPLIED, CommitState.UNKNOWN)]
    unsure = {
        call.write.guard for call in counted if call.scope.operation.name == "capture" and not call.applied
    }
    effects = []
    named: set[tuple[int, str]] = set()
    by_way_back: dict[Hashable, Effect] = {}
    for call in sorted(counted, key=lambda call: call.main.position):
        write, operation = call.write, call.scope.operation
        maybe_captured = call.held and call.made in unsure
        # An undescribed API may answer a repeat with the object that the first made.
        maybe_same = operation.nature == "unclassified" and (write.scope, call.made) in named
        named.update([(write.scope, call.made)] if call.made else [])
        effects.append(effect := effect_of(call))
        effect.operation = HOLD if call.held and not maybe_captured else operation.name
        effect.certain &= not maybe_captured and not maybe_same
        # To capture a payment of one's own, or finalize an invoice, only completes that effect.
        effect.moves_money &= not (operation.name in _STEPS and write.target in own)
        earlier = next(filter(None, map(by_way_back.get, _ways(write))), None)
        if earlier and earlier.gives_back is None:
            effect.gives_back = earlier.seq
        by_way_back.update(dict.fromkeys(_ways_back(call, writes), effect))
    return effects


def _ways(write: Write) -> list[Hashable]:
    """A write returns money by naming what moved it, or by the same operation with the opposite sign."""
    moved = write.movement
    return (
        [(write.target_id, moved.flow), (write.scope, write.party_id, moved.amount, moved.flow)]
        if moved
        else []
    )


def _ways_back(call: Call, writes: WriteIndex) -> list[Hashable]:
    write = call.write
    if not (moved := write.movement) or OPPOSITE[moved.flow] not in writes.flows:
        return []
    back, name = OPPOSITE[moved.flow], write.paid_as or call.made
    by_name: list[Hashable] = [(writes.aliases.target_id(call.scope.world, name), back)] if name else []
    return [*by_name, (write.scope, write.party_id, moved.amount, back)]
