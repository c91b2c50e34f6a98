"""From recordings to a result. A run and a later audit of its cassette both come here, and so agree."""

from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec.structs import replace

from retrytrap.audit import audit
from retrytrap.audit.auditor import RECONCILE, distinct, totals
from retrytrap.config.schema import Config
from retrytrap.model.findings import Audit, Coverage, Finding, ModelCalls
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check, Report, worst
from retrytrap.providers import Providers
from retrytrap.scenario.load import from_data
from retrytrap.scenario.schema import Expect, Scenario
from retrytrap.verdict.books import check_of_disagreement
from retrytrap.verdict.expectations.check import check_expectations
from retrytrap.verdict.run_checks import RunChecks

_LEVELS = {"duplicate": "fail", "risk": "warning"}
# What the agent did, as against what it left undone: no obstacle excuses these.
_NEVER_EXCUSED = ("effects-extra", "invented-id")


def judge(
    recordings: Sequence[Recording],
    config: Config,
    *,
    checks: Sequence[Check] = (),
    accepted: Collection[str] = (),
    advance: Callable[[int], None] = lambda exchanges: None,
) -> Report:
    providers, recordings = config.providers(), distinct(recordings)
    scenarios = [from_data(r.header.scenario) if r.header.scenario else Scenario() for r in recordings]
    runs = [RunChecks(*pair, providers, config) for pair in zip(recordings, scenarios, strict=True)]
    found = audit(
        recordings,
        providers,
        config.audit,
        observe=lambda source, exchange: runs[source].observe(exchange),
        advance=advance,
    )
    for finding in found.findings:
        finding.accepted = finding.id in accepted

    said = list(checks)
    judged = [
        pair for pair in zip(runs, scenarios, strict=True) if pair[0].recording.header.upstream != RECONCILE
    ]
    for run, scenario in judged:
        recording = run.recording
        own = list(run.model.excused(_checks(run, scenario, providers, config)))
        launched = any(note.kind == "launch" for note in recording.notes)
        is_silent = not run.has_traffic and (launched or not any(other.has_traffic for other, _ in judged))
        if is_silent and not run.set_up():
            own.append(run.no_traffic())
        file = f"{recording.path}: " if len(judged) > 1 else ""
        said += [replace(check, title=file + check.title.removeprefix(file)) for check in own]
    said += _risks(found.findings, {recording.path for recording in recordings if not recording.foreign})
    said += map(check_of_disagreement, found.disagreements)
    return replace(report_of(found.findings, said, found.coverage), model_calls=found.model_calls)


def report_of(findings: list[Finding], checks: list[Check], coverage: Coverage) -> Report:
    levels = [_LEVELS.get(finding.kind, "inconclusive") for finding in findings if not finding.accepted]
    return Report(
        result=worst([*levels, *(check.level for check in checks)]),
        exchanges=coverage.exchanges,
        findings=findings,
        checks=checks,
        totals=totals(findings),
        coverage=coverage,
    )


def amended(report: Report, checks: list[Check]) -> Report:
    """The report with these checks in place of its own."""
    return replace(report, checks=checks, result=report_of(report.findings, checks, report.coverage).result)


def combine(reports: Sequence[Report]) -> Report:
    """Several runs as one report. A check that several of them share is said once."""
    if len(reports) == 1:
        return reports[0]
    counts = ("files", "exchanges", "writes", "unclassified", "unknown_outcomes")
    coverage = replace(
        Coverage(), **{name: sum(getattr(r.coverage, name) for r in reports) for name in counts}
    )
    for name in ("unclassified_hosts", "stand_in_hosts", "telemetry_hosts"):
        hosts = (host for report in reports for host in getattr(report.coverage, name))
        setattr(coverage, name, list(dict.fromkeys(hosts)))
    checks = {(check.level, check.title): check for report in reports for check in report.checks}
    combined = report_of([f for report in reports for f in report.findings], list(checks.values()), coverage)
    combined.cassettes = [path for report in reports for path in report.cassettes]
    combined.model_calls = sum((report.model_calls for report in reports), ModelCalls())
    return combined


def _checks(run: RunChecks, scenario: Scenario, providers: Providers, config: Config) -> Iterator[Check]:
    recording = run.recording
    obstacles = run.obstacles()
    yield from obstacles
    yield from run.gaps()
    expects = scenario.expect != Expect()
    failed = any(note.status for note in recording.notes if note.kind == "exit")
    own = (
        audit([recording], providers, config.audit, effects=True)
        if expects or failed
        else Audit(coverage=Coverage())
    )
    if expects:
        unmet = check_expectations(scenario, recording, own, providers)
        yield from (check for check in unmet if not obstacles or check.code in _NEVER_EXCUSED)
    if not obstacles:
        yield from run.ending(own.effects)


def was_lucky(finding: Finding) -> bool:
    """An unprotected retry after a plausible fault. With nothing applied at all, the agent gave up, which is safe."""
    return bool(finding.kind == "risk" and finding.applied and finding.plausible and not finding.only_warns)


def _risks(findings: list[Finding], cassettes: Collection[str]) -> Iterator[Check]:
    """Only of faults that we injected."""
    for finding in findings:
        if was_lucky(finding) and finding.steps[0].file in cassettes and not finding.accepted:
            title = "the agent retried with no protection, after a fault that can really happen"
            yield Check(level="fail", code="risk", title=title, observed=finding.headline)
