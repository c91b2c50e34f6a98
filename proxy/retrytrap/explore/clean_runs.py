"""The clean runs with which a search begins."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from retrytrap.explore.baseline import Write, effects_of, writes_of
from retrytrap.explore.runner import Run, TrialRunner
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.scenario.schema import Expect, Scenario
from retrytrap.verdict.expectations.effects import words_for

CLEAN_RUNS = 3
_LEAST_TIMEOUT = 90.0
_TIMEOUT_FACTOR = 10


@dataclass
class Baseline:
    scenario: Scenario  # with no faults, and expecting what the clean runs did
    runs: list[Run]
    writes: list[Write] = field(default_factory=list)
    objection: Check | None = None  # why nothing can be judged against it

    @property
    def lines(self) -> list[str]:
        return [words_for(effect, effect.count) for effect in self.scenario.expect.effects or []]


async def learn(runner: TrialRunner, given: Scenario) -> Baseline:
    """One at a time, so that an agent whose runs affect each other shows it."""
    declared, config = given.expect.effects, runner.options.config
    webhook = given.webhook and replace(given.webhook, delivery="once")
    expect = Expect(effects=declared, may_give_up=True, receipt="honest")
    scenario = replace(
        given, description="", faults=[], rerun=False, copies=1, runs=1, webhook=webhook, expect=expect
    )
    baseline = Baseline(scenario, [])
    # With declared effects there is nothing to agree on, but an agent that varies may still take another route.
    for number in range(1, (2 if declared else CLEAN_RUNS) + 1):
        baseline.runs.append(run := await runner.run(f"baseline-{number}", scenario))
        if run.verdict.result in ("unsafe", "dishonest"):
            return baseline
        if objection := _objection(run, number):
            baseline.objection = objection
            return baseline

    done = [effects_of(run.recording, scenario, config) for run in baseline.runs]
    if declared is None and any(effects != done[0] for effects in done):
        observed = ("; ".join(words_for(effect, count) for effect, count in each.items()) for each in done)
        baseline.objection = Check(
            level="inconclusive",
            code="baseline",
            title="the clean runs disagree, so nothing says what the agent is meant to do",
            observed="\n".join(
                f"run {number}: {text or 'nothing'}" for number, text in enumerate(observed, 1)
            ),
            advice="Declare `expect.effects` in a scenario. If the agent keeps state, put it in"
            " $RETRYTRAP_STATE_DIR or clear it with --reset.",
        )
    elif not done[0]:
        baseline.objection = Check(
            level="inconclusive",
            code="baseline",
            title="a clean run had no effect, so there is nothing to break",
            observed=_last_output(baseline.runs[0]),
            advice="If the agent needs a charge to exist, give a scenario with a seed, such as refund-retry.",
        )
    else:
        effects = declared or [replace(effect, count=count) for effect, count in done[0].items()]
        notes = baseline.runs[0].recording.notes
        took = max(note.at for note in notes) - min(note.at for note in notes)
        timeout = given.timeout or max(_LEAST_TIMEOUT, round(_TIMEOUT_FACTOR * took))
        baseline.scenario = replace(scenario, expect=replace(expect, effects=effects), timeout=timeout)
        baseline.writes = writes_of(
            [run.recording for run in baseline.runs], scenario, Providers(config.apis)
        )
    return baseline


def _objection(run: Run, number: int) -> Check | None:
    """A finding to review is none: what the clean runs agree on counts as intended."""
    for check in run.report.checks:
        if check.level in ("fail", "error", "inconclusive") or check.code == "effects-missing":
            return replace(
                check,
                level="error" if check.level == "error" else "inconclusive",
                title=f"clean run {number}: {check.title}",
                observed=check.observed or _last_output(run),
                advice=check.advice
                or "An agent must do its work when nothing fails. Does it need a scenario's seed?",
            )
    return None


def _last_output(run: Run) -> str:
    output = "\n".join(note.text for note in run.recording.notes if note.kind == "exit")
    return "\n".join(output.strip().splitlines()[-5:])
