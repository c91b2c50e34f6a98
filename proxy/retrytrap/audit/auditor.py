"""Runs the passes over any number of recordings."""

import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence

from retrytrap.audit.attempts import Attempt, Fate
from retrytrap.audit.calls import Call, deeds_of
from retrytrap.audit.declared import apply_declared, speaks
from retrytrap.audit.evidence import Evidence
from retrytrap.audit.explain import Explainer, kind_of
from retrytrap.audit.intents import Repeat, repeats
from retrytrap.audit.reconcile import RECONCILE, question
from retrytrap.audit.settings import AuditSettings
from retrytrap.audit.write_index import Book, Ledger, world_of
from retrytrap.model.findings import Audit, Coverage, Effect, Finding, FindingKind, Total
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers import Providers

# Is shown each exchange, with the number of its recording, which saves the caller a pass of its own.
Observer = Callable[[int, Exchange], None]

_PROGRESS_STEP = 1000
_MOST_PACKED_IN_MEMORY = 32 * 2**20
_TELL_ONLY_OF_THEMSELVES = frozenset(("refund", "transfer", "payout", "token", "model", "unclassified"))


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
        ledger = Ledger(providers, settings, packed)
        return _Auditor(distinct(recordings), providers, settings, ledger).run(effects, observe, advance)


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
        self, recordings: list[Recording], providers: Providers, settings: AuditSettings, ledger: Ledger
    ) -> None:
        self._recordings = recordings
        self._providers = providers
        self._settings = settings
        self._ledger = ledger
        self._explainer = Explainer(recordings, providers)
        self._result = Audit(coverage=Coverage())
        self._telling = [array("I") for _ in recordings]  # exchanges that may show an earlier write's object
        self._found: dict[tuple[str, str], tuple[float, Finding]] = {}

    def run(self, effects: bool, observe: Observer, advance: Callable[[int], None]) -> Audit:
        self._read_writes(observe, advance)
        declared = {world_of(recording) for recording in self._recordings if speaks(recording)}
        books = self._ledger.books
        whole = [number for number, book in enumerate(books) if effects or book.world in declared]
        groups = [group for group in self._ledger.groups(whole) if effects or self._is_in_question(group)]
        evidence = self._read_evidence(groups)
        for group in groups:
            book = books[group[0].book]
            deeds = deeds_of(group, book, evidence)
            self._report(deeds, book)
            if effects:
                self._result.effects += self._effects(deeds, book)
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
            world, foreign, add = world_of(recording), bool(recording.foreign), self._ledger.add
            for position, exchange in enumerate(recording.exchanges):
                observe(source, exchange)
                kind = add(exchange, world, source, position, foreign).kind
                if kind.name not in _TELL_ONLY_OF_THEMSELVES:
                    self._telling[source].append(position)
                coverage.writes += kind.name not in ("read", "model")
                coverage.unclassified += kind.nature == "unclassified"
                if position % _PROGRESS_STEP == _PROGRESS_STEP - 1:
                    advance(_PROGRESS_STEP)
            advance(len(recording.exchanges) % _PROGRESS_STEP)

    def _is_in_question(self, group: list[Attempt]) -> bool:
        """Reads can add nothing against writes that were plainly answered and that repeat nothing."""
        if not all(attempt.is_plain for attempt in group):
            return True
        book = self._ledger.books[group[0].book]
        return len(group) > 1 and any(self._verdicts(deeds_of(group, book, None), book))

    def _read_evidence(self, groups: list[list[Attempt]]) -> Evidence:
        evidence = Evidence(self._ledger, (attempt for group in groups for attempt in group))
        worlds = {self._ledger.books[group[0].book].world for group in groups}
        for source, recording in enumerate(self._recordings):
            if (world := world_of(recording)) in worlds:
                for position in self._telling[source]:
                    exchange = recording.exchanges[position]
                    evidence.add(
                        exchange, self._providers.describe(exchange.request), world, (source, position)
                    )
        evidence.finish()
        return evidence

    def _verdicts(self, deeds: list[Call], book: Book) -> Iterator[tuple[Repeat, FindingKind]]:
        found = repeats(deeds, book.kind, self._settings.window)
        found = apply_declared(
            found, deeds, book.kind, self._recordings, lambda name: self._ledger.place_of(book.world, name)
        )
        return ((repeat, kind) for repeat in found if (kind := kind_of(repeat, book)))

    def _report(self, deeds: list[Call], book: Book) -> None:
        verdicts = list(self._verdicts(deeds, book))
        covered = {deed for repeat, kind in verdicts if kind != "risk" for deed in repeat.deeds}
        for deed in deeds:
            if deed.fate is Fate.UNKNOWN:
                self._result.coverage.unknown_outcomes += 1
                header = self._recordings[deed.main.source].header
                if header.upstream not in ("twin", "replay") and (asked := question(deed.main, book)):
                    self._result.questions.append(asked)
                if deed not in covered and book.kind.nature in ("money", "effect"):
                    verdicts.append((Repeat([deed]), "unknown"))
        for repeat, kind in verdicts:
            finding = self._explainer.finding(repeat, kind, book)
            first = repeat.deeds[0]
            world = self._recordings[first.main.source].header.world
            self._found.setdefault((world, finding.id), (first.started, finding))

    def _effects(self, deeds: list[Call], book: Book) -> Iterator[Effect]:
        for deed in deeds:
            main = deed.main
            if deed.fate in (Fate.APPLIED, Fate.UNKNOWN):
                yield Effect(
                    operation=book.kind.name,
                    target=main.target,
                    aliases=tuple(filter(None, (*main.names, main.guard))),
                    amount=main.amount,
                    currency=main.currency,
                    object_id=deed.made or None,
                    moves_money=book.kind.nature in ("money", "guarded"),
                    certain=deed.applied,
                    seq=self._recordings[main.source].exchanges[main.position].seq,
                )


def _excuse_follow_ups(effects: list[Effect]) -> None:
    """To capture a payment of one's own, or finalize an invoice, only completes that effect."""
    effects.sort(key=lambda effect: effect.seq)
    made = {effect.object_id for effect in effects if effect.operation in ("payment", "invoice")}
    for effect in effects:
        if effect.operation in ("capture", "finalize", "cancel") and effect.target in made:
            effect.moves_money = False
