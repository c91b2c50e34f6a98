"""The one judge: a history and the expectations in, a verdict out. Begin with rules.py.

audit.py      finds the anomalies, by the table in repeats.py. causes.py says why each came about
case.py       one run beside what was expected of it, which is what the rules look at
declared.py   matches effects with declared ones. unmet.py checks a scenario's other expectations
replayed.py   compares a replay with its recording
unshown.py    finds objects that were made again after a search that lagged
baseline.py   learns expectations from a search's clean runs
objects.py    finds duplicates among an account's objects. labels.py reads their metadata
pending.py    says, while a run goes on, whether more is to come
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import msgspec

from retrytrap.config.schema import Config
from retrytrap.history import History
from retrytrap.history.events import RECONCILE, Source
from retrytrap.history.run import Run
from retrytrap.judge import rules
from retrytrap.judge.anomalies import Anomaly
from retrytrap.judge.audit import audit
from retrytrap.judge.case import Case, Tolerated
from retrytrap.judge.declared import without_notices
from retrytrap.judge.objects import audit_objects
from retrytrap.judge.replayed import Recorded, ReplayComparison
from retrytrap.judge.verdict import Remark, Verdict, told
from retrytrap.model.account import AccountHistory
from retrytrap.model.recording import Recording
from retrytrap.model.results import Level
from retrytrap.scenario.schema import Expect

_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class Expectations:
    of_runs: Sequence[Expect]  # in the order of the history's runs
    window: float  # the setting `audit.window`
    accepted: Collection[str] = ()  # the ids of anomalies that a person has cleared
    recorded: Recorded | None = None  # what the last run replayed
    in_test: bool = False  # a test checks the exit and the output of code that we did not launch


def expectations_of(history: History, config: Config, accepted: Collection[str] = ()) -> Expectations:
    """The expectations that the runs were recorded with, which is why a run and a later audit agree.

    Only a replay expects more, since it is also compared with its recording.
    """
    return Expectations([run.expect for run in history.runs], config.audit.window, accepted)


def judge(history: History, expectations: Expectations) -> Verdict:
    pairs = zip(history.runs, expectations.of_runs, strict=True)
    expects = [without_notices(history, run, expect) for run, expect in pairs]
    found = audit(history, [expect.effects or [] for expect in expects], expectations.window)
    anomalies: defaultdict[Source, list[Anomaly]] = defaultdict(list)
    tolerated: defaultdict[Source, list[Tolerated]] = defaultdict(list)
    judged_in_full = []
    for anomaly in found.anomalies:
        anomaly.accept_if_in(expectations.accepted)
        if anomaly.best_effort and not anomaly.accepted:
            if anomaly.kind not in ("risk", "unknown"):  # these repeated nothing
                tolerated[anomaly.steps[0].source].append(Tolerated(anomaly))
        else:
            anomalies[anomaly.steps[0].source].append(anomaly)
            judged_in_full.append(anomaly)

    remarks: list[Remark] = []
    if recorded := expectations.recorded:
        remarks += _apply(rules.REPLAY, ReplayComparison(recorded, history.runs[-1], expectations.window))
    judged = [
        pair for pair in zip(history.runs, expects, strict=True) if pair[0].source.upstream != RECONCILE
    ]
    any_traffic = any(run.traffic.is_present for run, _ in judged)
    for run, expect in judged:
        source = run.source
        disagreements = [each for each in found.disagreements if each.steps[0].source is source]
        case = Case(
            history,
            run,
            expect,
            anomalies[source],
            disagreements,
            any_traffic,
            expectations.in_test,
            tolerated[source],
        )
        remarks += (replace(each, source=source, names_its_file=len(judged) > 1) for each in _remarks(case))

    coverage = msgspec.structs.replace(history.coverage, unknown_outcomes=len(found.unknown))
    return Verdict(judged_in_full, remarks, coverage, history.model_calls, [run.source for run, _ in judged])


class Judged(NamedTuple):
    """A history with its verdict. In a search, that is the history of one run."""

    history: History
    verdict: Verdict

    @property
    def run(self) -> Run:
        return self.history.runs[-1]


def judge_recordings(
    recordings: Sequence[Recording],
    config: Config,
    accepted: Collection[str] = (),
    advance: Callable[[int], None] = lambda exchanges: None,
) -> Judged:
    history = History(recordings, config, advance=advance)
    return Judged(history, judge(history, expectations_of(history, config, accepted)))


def judge_account(
    account: AccountHistory,
    config: Config,
    verdict: Verdict,
    accepted: Collection[str] = (),
    since: float = 0,
) -> None:
    """Adds what the account's objects show to the verdict on any recordings."""
    found = audit_objects(account, config.audit, accepted, since)
    verdict.in_account = found.repeats
    verdict.remarks += (told(*gap) for gap in account.gaps)
    verdict.remarks += (told("unlisted/party", each) for each in found.uncompared.items())
    verdict.remarks += [told("id-field", found.settling_field)] if found.settling_field else []
    verdict.coverage.objects = len(account.objects)
    verdict.coverage.files += len(account.files)


def _remarks(case: Case) -> list[Remark]:
    """Follows the table of excuses in rules.py."""
    obstacles, is_scripted = list(_apply(rules.OBSTACLES, case)), case.traffic.script_decided
    remarks = [*obstacles, *_apply(rules.GAPS, case)]
    for remark in () if obstacles else _apply(rules.OUTCOMES, case):
        is_excused = is_scripted and remark.level == "fail"
        remarks.append(replace(remark, level="inconclusive", follows_script=True) if is_excused else remark)
    remarks += _apply(rules.HARM, case)
    remarks += () if obstacles or is_scripted else _apply(rules.CLAIMS, case)
    remarks += () if obstacles else _apply(rules.CONDUCT, case)
    levels = rules.WHEN_LEARNED if case.expect.learned else {}
    return [replace(remark, level=levels.get(remark.rule, remark.level)) for remark in remarks]


def _apply(
    table: Mapping[str, tuple[Level, Callable[[_Subject], object]]], subject: _Subject
) -> Iterator[Remark]:
    for name, (level, find) in table.items():
        if found := find(subject):
            yield from (Remark(name, level, fact) for fact in (found if isinstance(found, list) else [found]))
