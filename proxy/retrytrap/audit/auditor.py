"""Runs the passes over any number of recordings."""

import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence

from retrytrap.audit import books, rules
from retrytrap.audit.attempts import Attempt
from retrytrap.audit.calls import Call, group_into_calls
from retrytrap.audit.compensation import effects_of, returns_of
from retrytrap.audit.declared import apply_quotas, find_quotas, sent_elsewhere
from retrytrap.audit.effects import settle_by_answers, settle_by_reads
from retrytrap.audit.evidence import Evidence
from retrytrap.audit.explain import Explainer, steps_of
from retrytrap.audit.intents import find_intents
from retrytrap.audit.knowledge import learn_from_answers, learn_from_reads
from retrytrap.audit.look_alikes import look_alikes
from retrytrap.audit.repeats import Repeat
from retrytrap.audit.rounds import Rounds
from retrytrap.audit.scopes import world_of
from retrytrap.audit.settings import AuditSettings
from retrytrap.audit.write_index import WriteIndex
from retrytrap.model.findings import Audit, Coverage, Disagreement, Finding, FindingKind, Question, Total
from retrytrap.model.movements import Movement
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.providers.answers import CommitState
from retrytrap.providers.operations import MODEL, READ, TELEMETRY

Verdict = tuple[Repeat, FindingKind]
# Is shown each exchange, with the number of its recording, which saves the caller a pass of its own.
Observer = Callable[[int, Exchange], None]

# The `upstream` of a recording of our own reads, made to settle unknown outcomes.
RECONCILE = "reconcile"
_PROGRESS_STEP = 1000
_MOST_DISAGREEMENTS = 20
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
        self._rounds = [Rounds(recording) for recording in recordings]
        self._explainer = Explainer(recordings, self._rounds, providers)
        self._result = Audit(coverage=Coverage())
        self._may_show_others = [array("I") for _ in recordings]

    def run(self, effects: bool, observe: Observer, advance: Callable[[int], None]) -> Audit:
        self._read_writes(observe, advance)
        whole = {
            world_of(recording)
            for recording, rounds in zip(self._recordings, self._rounds, strict=True)
            if effects or rounds or recording.header.declared
        }
        groups = []
        for group in self._index.partition.groups(whole):
            self._check_books(group)
            if effects or self._is_in_question(group):
                groups.append(group)
        evidence = self._read_evidence(groups)
        result, verdicts = self._result, []
        for group in groups:
            calls = self._calls(group, evidence)
            found = list(self._verdicts(calls))
            verdicts += found + self._unknown_outcomes(calls, found)
            if effects:
                result.effects += effects_of(
                    calls, self._index, self._recordings[group[0].source].header.declared or []
                )
        result.findings = self._findings(verdicts)
        result.totals = totals(result.findings)
        result.questions = list(dict.fromkeys(result.questions))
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
            for owned in DEFAULT_PROVIDER.owners_in((recording.header.scenario or {}).get("seed") or {}):
                self._index.owners.add(world, owned)
            hosts = dict.fromkeys(coverage.unclassified_hosts)
            ignored = dict.fromkeys(coverage.telemetry_hosts)
            stood_in, knows_tools = dict.fromkeys(coverage.stand_in_hosts), False
            for position, exchange in enumerate(recording.exchanges):
                if position % _PROGRESS_STEP == _PROGRESS_STEP - 1:
                    advance(_PROGRESS_STEP)
                if not knows_tools and exchange.request.body.find(b'"tools/call"') >= 0:
                    self._providers.learn_tools(recording.exchanges)
                    knows_tools = True
                observe(source, exchange)
                operation = add(exchange, world, source, position, foreign).operation
                if operation is TELEMETRY:
                    ignored[exchange.request.authority] = None
                    continue
                if exchange.outcome.stand_in:
                    stood_in[exchange.request.authority] = None
                if operation.nature == "harmless" and exchange.outcome.books:
                    self._disagree(source, [position], [], exchange.outcome.books)
                if operation is MODEL and counted and exchange.outcome.sent:
                    self._count_model_call(recording, exchange)
                if operation.shows_others:
                    self._may_show_others[source].append(position)
                coverage.writes += operation is not READ and operation is not MODEL
                if operation.nature == "unclassified":
                    coverage.unclassified += 1
                    hosts[exchange.request.host] = None
            coverage.telemetry_hosts = list(ignored)
            coverage.unclassified_hosts, coverage.stand_in_hosts = list(hosts), list(stood_in)
            advance(len(recording.exchanges) % _PROGRESS_STEP)

    def _count_model_call(self, recording: Recording, exchange: Exchange) -> None:
        calls, source = self._result.model_calls, exchange.outcome.model
        if recording.header.replay_of or source == "recorded":
            calls.recorded += 1
        elif source:
            calls.scripted += 1
        else:
            calls.live += 1

    def _is_in_question(self, group: list[Attempt]) -> bool:
        """Reads can add nothing against writes that were plainly answered and that repeat nothing."""
        if not all(attempt.is_plain for attempt in group):
            return True
        if len(group) == 1:
            return False
        calls = self._calls(group, None)
        # A hold is compared by what was captured of it.
        return any(call.held for call in calls) or any(self._verdicts(calls))

    def _check_books(self, group: list[Attempt]) -> None:
        if all(attempt.books is None for attempt in group):
            return
        for call in self._calls(group, None):
            if call.main.books is not None and not books.agree(call):
                source = call.main.source
                positions = [attempt.position for attempt in call.attempts if attempt.source == source]
                self._disagree(source, positions, books.counted_for(call), books.booked_for(call))

    def _disagree(
        self, source: int, positions: list[int], counted: list[Movement], booked: list[Movement]
    ) -> None:
        """A replay only repeats the books of its recording."""
        found = self._result.disagreements
        if self._recordings[source].header.upstream == "twin" and len(found) < _MOST_DISAGREEMENTS:
            steps = steps_of(self._recordings[source], self._providers, positions)
            found.append(Disagreement(steps=steps, counted=counted, booked=booked))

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

    def _calls(self, attempts: list[Attempt], evidence: Evidence | None) -> list[Call]:
        calls = group_into_calls(attempts, self._index.scopes)
        for call in calls:
            settle_by_answers(call)
            learn_from_answers(call)
        if evidence:
            settle_by_reads(calls, evidence)
            for call in calls:
                learn_from_reads(call, evidence)
                if call.applied and rules.is_spare(call):
                    call.undo()
        return calls

    def _verdicts(self, calls: list[Call]) -> Iterator[Verdict]:
        window = self._settings.window
        intents, suspicions = find_intents(calls, window)
        found = [intent for intent in intents if len(intent.calls) > 1] + suspicions
        found += look_alikes(intents, self._rounds, window)
        quotas = find_quotas(calls, self._recordings, self._rounds, self._index.aliases)
        found = apply_quotas(found, quotas)
        found += list(sent_elsewhere(calls, quotas, found)) if quotas else []
        return ((repeat, kind) for repeat in found if (kind := rules.kind_of(repeat)))

    def _unknown_outcomes(self, calls: list[Call], verdicts: list[Verdict]) -> list[Verdict]:
        """Counts them, and notes the reads that would settle them. Returns those that no verdict covers."""
        covered = {call for repeat, kind in verdicts if kind != "risk" for call in repeat.calls}
        unknown = [call for call in calls if call.state is CommitState.UNKNOWN]
        self._result.coverage.unknown_outcomes += len(unknown)
        for call in unknown:
            scope, upstream = call.scope, self._recordings[call.main.source].header.upstream
            if upstream not in ("twin", "replay") and (
                lookup := scope.provider.lookup(call.main, scope.operation)
            ):
                self._result.questions.append(Question(scope.world, scope.account, *lookup))
        return [
            (Repeat([call]), "unknown")
            for call in unknown
            if call not in covered and rules.must_be_known(call)
        ]

    def _findings(self, verdicts: list[Verdict]) -> list[Finding]:
        repeated = (
            call for repeat, kind in verdicts if kind in ("duplicate", "review") for call in repeat.calls
        )
        returns = returns_of(repeated, self._index)
        found: dict[tuple[str, str], Finding] = {}
        for whole, first_kind in sorted(verdicts, key=lambda verdict: verdict[0].calls[0].started):
            repeat = rules.without_returned(whole, returns)
            if kind := first_kind if repeat is whole else rules.kind_of(repeat):
                sent_back = sum(amount for call in repeat.calls for _, amount in returns.get(call, ()))
                finding = self._explainer.finding(repeat, kind, sent_back)
                found.setdefault(
                    (self._recordings[repeat.calls[0].main.source].header.world, finding.id), finding
                )
        return list(found.values())
