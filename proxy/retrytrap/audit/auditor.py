"""Runs the passes over any number of recordings."""

import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence

from retrytrap.audit.attempts import Attempt
from retrytrap.audit.calls import Call, group_into_calls
from retrytrap.audit.declared import apply_declared, limits_effects
from retrytrap.audit.effects import settle_by_answers, settle_by_reads
from retrytrap.audit.evidence import Evidence
from retrytrap.audit.explain import Explainer
from retrytrap.audit.intents import Repeat, repeats
from retrytrap.audit.knowledge import learn_from_answers, learn_from_reads
from retrytrap.audit.rules import kind_of
from retrytrap.audit.scopes import Scope, world_of
from retrytrap.audit.settings import AuditSettings
from retrytrap.audit.write_index import WriteIndex
from retrytrap.model.findings import Audit, Coverage, Effect, Finding, FindingKind, Question, Total
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers import Providers
from retrytrap.providers.answers import CommitState
from retrytrap.providers.requests import MODEL, READ

# Is shown each exchange, with the number of its recording, which saves the caller a pass of its own.
Observer = Callable[[int, Exchange], None]

# The `upstream` of a recording of our own reads, made to settle unknown outcomes.
RECONCILE = "reconcile"
_PROGRESS_STEP = 1000
_MOST_PACKED_IN_MEMORY = 32 * 2**20


def audit(
    recordings: Sequence[Recording],
    providers: Providers,
    settings: AuditSettings,
    *,
    effects: bool = False,
    observe: Observer = lambda source, exchange: None,
    advance: Callable[[int], None] = lambda exchanges: None,
) -> Audit:
    """Time is linear. Memory is a few hundred bytes a write, and more only for those in question."""
    with tempfile.SpooledTemporaryFile(_MOST_PACKED_IN_MEMORY) as packed:
        index = WriteIndex(providers, settings, packed)
        return _Auditor(distinct(recordings), providers, settings, index).run(effects, observe, advance)


def distinct(recordings: Sequence[Recording]) -> list[Recording]:
    """Of the copies of one recording, the fullest."""
    best: dict[str, Recording] = {}
    for recording in recordings:
        other = best.get(recording.header.id)
        if not other or (len(recording.exchanges), recording.sealed) > (len(other.exchanges), other.sealed):
            best[recording.header.id] = recording
    return list(best.values())


def totals(findings: Sequence[Finding]) -> list[Total]:
    sums: dict[str, Total] = {}
    for finding in findings:
        if (
            finding.excess
            and finding.excess_at_most
            and finding.excess_at_most.amount
            and not finding.accepted
        ):
            currency = finding.excess.currency
            total = sums.setdefault(currency, Total(currency=currency, excess=0, excess_at_most=0))
            total.excess += finding.excess.amount
            total.excess_at_most += finding.excess_at_most.amount
    return [sums[currency] for currency in sorted(sums)]


class _Auditor:
    def __init__(
        self, recordings: list[Recording], providers: Providers, settings: AuditSettings, index: WriteIndex
    ) -> None:
        self._recordings = recordings
        self._providers = providers
        self._settings = settings
        self._index = index
        self._explainer = Explainer(recordings, providers)
        self._result = Audit(coverage=Coverage())
        self._may_show_others = [array("I") for _ in recordings]
        self._found: dict[tuple[str, str], tuple[float, Finding]] = {}

    def run(self, effects: bool, observe: Observer, advance: Callable[[int], None]) -> Audit:
        self._read_writes(observe, advance)
        declared = {world_of(recording) for recording in self._recordings if limits_effects(recording)}
        scopes = self._index.scopes
        whole = [number for number, scope in enumerate(scopes) if effects or scope.world in declared]
        groups = [
            group for group in self._index.partition.groups(whole) if effects or self._is_in_question(group)
        ]
        evidence = self._read_evidence(groups)
        for group in groups:
            scope = scopes[group[0].scope]
            calls = _calls(group, scope, evidence)
            self._report(calls, scope)
            if effects:
                self._result.effects += self._effects(calls, scope)
        result = self._result
        result.findings = [finding for _, finding in sorted(self._found.values(), key=lambda found: found[0])]
        result.totals = totals(result.findings)
        result.questions = list(dict.fromkeys(result.questions))
        _excuse_follow_ups(result.effects)
        return result

    def _read_writes(self, observe: Observer, advance: Callable[[int], None]) -> None:
        present = {recording.header.id for recording in self._recordings}
        for source, recording in enumerate(self._recordings):
            # A replay beside its recording holds the same exchanges.
            counted = recording.header.replay_of not in present and recording.header.upstream != RECONCILE
            coverage = self._result.coverage if counted else Coverage()
            coverage.files += 1
            coverage.exchanges += len(recording.exchanges)
            if recording.foreign and recording.foreign not in coverage.foreign:
                coverage.foreign.append(recording.foreign)
            world, foreign, add = world_of(recording), bool(recording.foreign), self._index.add
            for position, exchange in enumerate(recording.exchanges):
                observe(source, exchange)
                operation = add(exchange, world, source, position, foreign).operation
                if operation.shows_others:
                    self._may_show_others[source].append(position)
                coverage.writes += operation is not READ and operation is not MODEL
                coverage.unclassified += operation.nature == "unclassified"
                if position % _PROGRESS_STEP == _PROGRESS_STEP - 1:
                    advance(_PROGRESS_STEP)
            advance(len(recording.exchanges) % _PROGRESS_STEP)

    def _is_in_question(self, group: list[Attempt]) -> bool:
        """Reads can add nothing against writes that were plainly answered and that repeat nothing."""
        if not all(attempt.is_plain for attempt in group):
            return True
        scope = self._index.scopes[group[0].scope]
        return len(group) > 1 and any(self._verdicts(_calls(group, scope, None), scope))

    def _read_evidence(self, groups: list[list[Attempt]]) -> Evidence:
        evidence = Evidence(self._index, (attempt for group in groups for attempt in group))
        worlds = {self._index.scopes[group[0].scope].world for group in groups}
        for source, recording in enumerate(self._recordings):
            if (world := world_of(recording)) in worlds:
                for position in self._may_show_others[source]:
                    exchange = recording.exchanges[position]
                    evidence.add(
                        exchange, self._providers.describe(exchange.request), world, (source, position)
                    )
        evidence.finish()
        return evidence

    def _verdicts(self, calls: list[Call], scope: Scope) -> Iterator[tuple[Repeat, FindingKind]]:
        found = repeats(calls, scope.operation, self._settings.window)
        found = apply_declared(
            found,
            calls,
            scope.operation,
            self._recordings,
            lambda name: self._index.aliases.target_id(scope.world, name),
        )
        return ((repeat, kind) for repeat in found if (kind := kind_of(repeat, scope)))

    def _report(self, calls: list[Call], scope: Scope) -> None:
        verdicts = list(self._verdicts(calls, scope))
        covered = {call for repeat, kind in verdicts if kind != "risk" for call in repeat.calls}
        for call in calls:
            if call.state is CommitState.UNKNOWN:
                self._result.coverage.unknown_outcomes += 1
                header = self._recordings[call.main.source].header
                if header.upstream not in ("twin", "replay") and (
                    lookup := scope.provider.lookup(call.main, scope.operation)
                ):
                    self._result.questions.append(Question(scope.world, scope.account, *lookup))
                if call not in covered and scope.operation.nature in ("money", "effect"):
                    verdicts.append((Repeat([call]), "unknown"))
        for repeat, kind in verdicts:
            finding = self._explainer.finding(repeat, kind, scope)
            first = repeat.calls[0]
            world = self._recordings[first.main.source].header.world
            self._found.setdefault((world, finding.id), (first.started, finding))

    def _effects(self, calls: list[Call], scope: Scope) -> Iterator[Effect]:
        for call in calls:
            main = call.main
            if call.state in (CommitState.APPLIED, CommitState.UNKNOWN):
                yield Effect(
                    operation=scope.operation.name,
                    target=main.target,
                    aliases=tuple(filter(None, (*main.names, main.guard))),
                    amount=main.amount,
                    currency=main.currency,
                    object_id=call.made or None,
                    moves_money=scope.operation.nature in ("money", "guarded"),
                    certain=call.applied,
                    seq=self._recordings[main.source].exchanges[main.position].seq,
                )


def _calls(attempts: list[Attempt], scope: Scope, evidence: Evidence | None) -> list[Call]:
    calls = group_into_calls(attempts, scope)
    for call in calls:
        settle_by_answers(call)
        learn_from_answers(call)
    if evidence:
        settle_by_reads(calls, scope, evidence)
        for call in calls:
            learn_from_reads(call, scope, evidence)
    return calls


def _excuse_follow_ups(effects: list[Effect]) -> None:
    """To capture a payment of one's own, or finalize an invoice, only completes that effect."""
    effects.sort(key=lambda effect: effect.seq)
    made = {effect.object_id for effect in effects if effect.operation in ("payment", "invoice")}
    for effect in effects:
        if effect.operation in ("capture", "finalize", "cancel") and effect.target in made:
            effect.moves_money = False
