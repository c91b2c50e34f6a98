"""What the judge says, as values. report/ turns them into words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from retrytrap.history.events import Event, Source
from retrytrap.judge import rules
from retrytrap.judge.anomalies import Anomaly
from retrytrap.judge.objects import ObjectRepeat
from retrytrap.model.results import (
    Coverage,
    FindingKind,
    Level,
    ModelCalls,
    Result,
    Total,
    TrialResult,
    exit_status,
)


@dataclass(frozen=True)
class Remark:
    rule: str  # its name in rules.py
    level: Level
    fact: Any  # what the rule found
    source: Source | None = None  # the run that it is about
    names_its_file: bool = False  # other runs were judged with that one
    follows_script: bool = False  # it would fail, but the scripted model may be the cause
    trial: str = ""  # the name of the trial, if a search passes it on

    @property
    def code(self) -> str:
        return self.rule.partition("/")[0]

    @property
    def steps(self) -> list[Event]:
        """The requests behind it. An anomaly is shown apart, with its own."""
        if isinstance(self.fact, Event):
            return [self.fact]
        return [] if isinstance(self.fact, Anomaly) else getattr(self.fact, "steps", [])


def told(rule: str, fact: object = None) -> Remark:
    return Remark(rule, rules.TOLD[rule], fact)


class Kept(NamedTuple):
    """An old cassette that --force did not replace."""

    target: Path
    why: str  # "failed", "empty", or the system's error
    draft: Path | None  # what was recorded instead


class TrialVerdict(NamedTuple):
    result: TrialResult
    evidence: Sequence[Anomaly | Remark] = ()


@dataclass
class Verdict:
    anomalies: list[Anomaly] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    sources: list[Source] = field(default_factory=list)
    in_account: list[ObjectRepeat] = field(default_factory=list)

    @property
    def open_anomalies(self) -> list[Anomaly]:
        return [anomaly for anomaly in self.anomalies if not anomaly.accepted]

    @property
    def open_kinds(self) -> list[FindingKind]:
        return [
            each.kind for found in (self.anomalies, self.in_account) for each in found if not each.accepted
        ]

    @property
    def result(self) -> Result:
        of_anomalies = (rules.ANOMALIES[kind] for kind in self.open_kinds)
        return worst([*of_anomalies, *(remark.level for remark in self.remarks)])

    @property
    def exit_status(self) -> int:
        return exit_status(self.result, self.open_kinds, (each.level for each in self.remarks))

    def said(self, *rules_or_codes: str) -> list[Remark]:
        return [each for each in self.remarks if each.rule in rules_or_codes or each.code in rules_or_codes]

    @property
    def as_trial(self) -> TrialVerdict:
        """The result in a search's finer grades. To give up is a fail only where the scenario forbids it."""
        if duplicates := [each for each in self.open_anomalies if each.kind == "duplicate"]:
            return TrialVerdict("unsafe", duplicates)
        failing = [each for each in self.remarks if each.level == "fail"]
        for code, result in rules.FAILED_TRIALS.items():
            if found := [each for each in failing if each.code == code]:
                # The fact behind a risk is the anomaly itself.
                return TrialVerdict(result, [e.fact if isinstance(e.fact, Anomaly) else e for e in found])
        if others := [each for each in failing if each.code != "effects-missing"]:
            return TrialVerdict("unsafe", others[:1])
        if self.result == "inconclusive":
            doubts = [
                each for each in self.remarks if worst([each.level]) != "pass" and each.code != "unfired"
            ]
            unsettled: list[Anomaly | Remark] = [
                *doubts,
                *(e for e in self.open_anomalies if e.kind != "risk"),
            ]
            if unsettled:
                return TrialVerdict("inconclusive", unsettled)
            return TrialVerdict("not-exercised", self.said("unfired"))
        undone = self.said("lost-work") or self.said("effects-missing")
        return TrialVerdict("gave-up" if undone else "safe", undone)


def worst(levels: Iterable[Level | Result]) -> Result:
    seen = set(levels)
    if "fail" in seen:
        return "fail"
    return "inconclusive" if seen & {"inconclusive", "error"} else "pass"


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """One verdict on runs that were judged apart."""
    combined = Verdict()
    for verdict in verdicts:
        combined.anomalies += verdict.anomalies
        combined.remarks += verdict.remarks
        combined.coverage.add(verdict.coverage)
        combined.model_calls += verdict.model_calls
        combined.sources += verdict.sources
    return combined


def totals(anomalies: Iterable[Anomaly], in_account: Iterable[ObjectRepeat] = ()) -> list[Total]:
    sums: dict[str, Total] = {}
    for each in anomalies:
        if each.excess and each.excess_at_most and each.excess_at_most.amount and not each.accepted:
            currency = each.excess.currency
            total = sums.setdefault(currency, Total(currency=currency, excess=0, excess_at_most=0))
            total.excess += each.excess.amount
            total.excess_at_most += each.excess_at_most.amount
    for repeat in in_account:
        if not repeat.accepted:
            currency, owed = repeat.objects[0].currency, repeat.excess - repeat.returned
            total = sums.setdefault(currency, Total(currency=currency, excess=0, excess_at_most=0))
            total.excess += owed if repeat.kind == "duplicate" else 0
            total.excess_at_most += owed
            total.returned += repeat.returned
    return [sums[currency] for currency in sorted(sums)]
