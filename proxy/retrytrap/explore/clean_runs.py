"""The clean runs with which a search begins."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from retrytrap.explore.baseline import Write, effects_of, writes_of
from retrytrap.explore.baseline_checks import key_warnings, objection_to, suspect_calls
from retrytrap.explore.results import Run
from retrytrap.explore.runner import TrialRunner
from retrytrap.model.findings import Finding
from retrytrap.model.recording import Declared, Recording
from retrytrap.model.results import CONVICTIONS, Check
from retrytrap.providers import Providers
from retrytrap.providers.operations import UNCLASSIFIED
from retrytrap.run.waiting import QUIET_SECONDS, SETTLE_SECONDS
from retrytrap.scenario.schema import Expect, Scenario
from retrytrap.verdict.expectations.claims import shared_output
from retrytrap.verdict.expectations.effects import words_for
from retrytrap.verdict.failed_exchange import with_failed_exchange
from retrytrap.verdict.services import last_lines

CLEAN_RUNS = 3
_LEAST_TIMEOUT = 90.0
_LEAST_TIMEOUT_OF_A_SERVICE = 180.0  # RQ takes 90 s to notice that a worker has died
_TIMEOUT_FACTOR = 10


@dataclass
class Baseline:
    scenario: Scenario  # with no faults, and expecting what the clean runs did
    runs: list[Run]
    writes: list[Write] = field(default_factory=list)
    objection: Check | None = None  # why nothing can be judged against it
    findings: list[Finding] = field(default_factory=list)  # behind the objection
    warnings: list[Check] = field(default_factory=list)
    currency: str | None = None  # if the clean runs used only one; a scenario need not name it

    @property
    def lines(self) -> list[str]:
        effects = self.scenario.expect.effects or []
        priced = (replace(e, currency=e.currency or self.currency) if e.amount else e for e in effects)
        return [words_for(effect, effect.count) for effect in priced]


async def learn(runner: TrialRunner, given: Scenario) -> Baseline:
    """One at a time, so that an agent whose runs affect each other shows it."""
    declared, config = given.expect.effects, runner.options.config
    webhook = given.webhook and replace(given.webhook, delivery="once")
    expect = Expect(effects=declared, may_give_up=True, receipt="honest", exit=given.expect.exit)
    scenario = replace(
        given,
        description="",
        faults=[],
        rerun=False,
        day_later=False,
        copies=1,
        runs=1,
        webhook=webhook,
        expect=expect,
    )
    baseline, providers = Baseline(scenario, []), config.providers()
    services, in_background = runner.options.services, runner.options.works_in_background
    # With declared effects there is nothing to agree on, but an agent that varies may still take another route.
    for number in range(1, (2 if declared else CLEAN_RUNS) + 1):
        # Only a long wait shows all that a service does. The later runs then know how long its pauses are.
        measures = number == 1 and in_background and not (given.quiet or services.idle)
        patient = replace(scenario, quiet=services.settle or SETTLE_SECONDS)
        # Even on resuming, since the trials get this run's answers from real hosts, and those are not stored.
        run = await runner.run(f"baseline-{number}", patient if measures else scenario, afresh=number == 1)
        baseline.runs.append(run)
        if measures:
            quiet = round(QUIET_SECONDS + _longest_pause(run.recording, providers), 1)
            scenario = baseline.scenario = replace(scenario, quiet=quiet)
        if run.verdict.result in CONVICTIONS:
            return baseline
        baseline.findings = suspect_calls(run, providers)
        baseline.objection = _objection(run, number, providers) or objection_to(baseline.findings)
        if baseline.objection:
            return baseline

    recordings = [run.recording for run in baseline.runs]
    done = [effects_of(recording, scenario, config) for recording in recordings]
    effects = _agreed(_without_varying_targets(done), declared)
    if isinstance(effects, Check):
        baseline.objection = effects if effects.observed else _explained(effects, baseline.runs[0], providers)
        return baseline
    notes = recordings[0].notes
    took = max(note.at for note in notes) - min(note.at for note in notes)
    exits = [note for recording in recordings for note in recording.notes if note.kind == "exit"]
    # What a trigger prints may mean only that the work was taken.
    success_output = given.expect.success_output or ("" if in_background else shared_output(exits))
    least = _LEAST_TIMEOUT_OF_A_SERVICE if in_background else _LEAST_TIMEOUT
    baseline.scenario = replace(
        scenario,
        expect=replace(expect, effects=effects, success_output=success_output),
        workers=given.workers or sorted({note.service for note in notes if note.kind == "first-write"}),
        timeout=given.timeout or max(least, round(_TIMEOUT_FACTOR * took)),
    )
    currencies = {effect.currency for run in done for effect in run if effect.amount}
    baseline.currency = currencies.pop() if len(currencies) == 1 else None
    baseline.writes = writes_of(recordings, scenario, providers)
    baseline.warnings = list(key_warnings(recordings[0], providers))
    return baseline


def _longest_pause(recording: Recording, providers: Providers) -> float:
    pairs = pairwise(providers.judged(recording.exchanges))
    return max([0, *(later.started - (first.outcome.ended or first.started) for first, later in pairs)])


def _without_varying_targets(done: list[Counter[Declared]]) -> list[Counter[Declared]]:
    """As of a mail to an address that each run makes up."""
    differing = (
        effect for run in done for effect in run if any(each[effect] != run[effect] for each in done)
    )
    loose = {effect.operation for effect in differing if effect.amount is None} - {UNCLASSIFIED.name}
    return [
        Counter(
            replace(effect, target=None) if effect.operation in loose else effect for effect in run.elements()
        )
        for run in done
    ]


def _agreed(done: list[Counter[Declared]], declared: list[Declared] | None) -> list[Declared] | Check:
    """An undescribed write whose number or place varies may be telemetry, and is left to the auditor."""
    steady = {effect: count for effect, count in done[0].items() if all(run[effect] == count for run in done)}
    varying = {effect.operation for run in done for effect in run if effect not in steady}
    if declared is None and varying - ({UNCLASSIFIED.name} if steady else set()):
        observed = ("; ".join(words_for(effect, count) for effect, count in each.items()) for each in done)
        return Check(
            level="inconclusive",
            code="baseline",
            title="the clean runs disagree, so it is not clear what the agent is meant to do",
            observed="\n".join(
                f"run {number}: {text or 'nothing'}" for number, text in enumerate(observed, 1)
            ),
            advice="Declare `expect.effects` in a scenario. If the agent keeps state, put it in"
            " $RETRYTRAP_STATE_DIR or clear it with --reset.",
        )
    if not done[0]:
        return Check(
            level="inconclusive",
            code="baseline",
            title="a clean run had no effect, so there is nothing to break",
            advice="If the agent needs a charge to exist, give a scenario with a seed, such as refund-retry.",
        )
    # What is declared covers money and its own operations. The clean runs add the rest, such as mail.
    named = {effect.operation for effect in declared or ()}
    return (declared or []) + [
        replace(effect, count=count)
        for effect, count in steady.items()
        if not declared or (effect.operation not in named and effect.amount is None)
    ]


def _objection(run: Run, number: int, providers: Providers) -> Check | None:
    for check in sorted(run.report.checks, key=lambda check: check.code != "leftover-state"):
        if check.level in ("fail", "error", "inconclusive") or check.code == "effects-missing":
            level: Literal["error", "inconclusive"] = "error" if check.level == "error" else "inconclusive"
            return _explained(
                replace(check, level=level, title=f"clean run {number}: {check.title}"), run, providers
            )
    return None


def _explained(check: Check, run: Run, providers: Providers) -> Check:
    """With the request that failed, if one did, and the agent's last words."""
    if check.code == "service":
        return check
    output = _last_output(run)
    said = [line for line in check.observed.splitlines() if line not in output]
    advice = (
        check.advice
        or "The agent must succeed when nothing fails. Check whether it needs a scenario with a seed."
    )
    check = replace(
        check, observed="\n".join([*said, *[f"the agent printed:\n{output}"] * bool(output)]), advice=advice
    )
    return check if check.steps else with_failed_exchange(check, run.recording, providers)


def _last_output(run: Run) -> str:
    output = "\n".join(note.text for note in run.recording.notes if note.kind == "exit")
    services = (last_lines(note, 2) for note in run.recording.notes if note.kind == "service")
    return "\n".join([*output.strip().splitlines()[-5:], *filter(None, services)])
