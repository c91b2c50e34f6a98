"""Judges a recording against its scenario's expectations. A failed one gives expected and observed."""

from collections.abc import Iterator
from functools import partial

from retrytrap.audit.explain import steps_of
from retrytrap.model.findings import Audit
from retrytrap.model.recording import Note, Recording
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.scenario.schema import Expect, Output, Scenario
from retrytrap.verdict.expectations.attempts import check_attempts
from retrytrap.verdict.expectations.effects import check_effects
from retrytrap.verdict.expectations.final_state import check_state
from retrytrap.verdict.expectations.missing_work import check_missing_work
from retrytrap.verdict.expectations.pairing import relevant_to
from retrytrap.verdict.expectations.receipt import check_receipt, output_of


def check_expectations(
    scenario: Scenario, recording: Recording, audit: Audit, providers: Providers
) -> list[Check]:
    """The audit must have been asked for its effects."""
    expect = scenario.expect
    checks: list[Check] = []
    if expect.effects is not None:
        checks += check_effects(expect.effects, audit.effects, partial(steps_of, recording, providers))
    if missing := next((check for check in checks if check.code == "effects-missing"), None):
        if missing.level == "fail":
            checks += check_missing_work(expect, missing, recording, audit.effects, providers)
        if expect.may_give_up:
            missing.level, missing.advice = "warning", ""
    checks += check_state(scenario, recording)
    checks += check_attempts(scenario, recording, providers)
    checks += _check_errors(expect.errors, recording)
    checks += _check_agent(scenario, recording, audit)
    checks += [
        Check(
            level="inconclusive",
            code="not-judged",
            title=f"retrytrap cannot judge this, so check it yourself: {criterion}",
        )
        for criterion in expect.unjudged
    ]
    return checks


def _check_errors(wanted: list[str], recording: Recording) -> Iterator[Check]:
    if not wanted:
        return
    met = set()
    for exchange in recording.exchanges:
        if DEFAULT_PROVIDER.owns(exchange.request.host):
            met |= DEFAULT_PROVIDER.errors_in(exchange)
    for name in wanted:
        if name not in met:
            yield Check(
                level="fail",
                code="error",
                title="the agent never received an error that the scenario expects",
                expected=name,
                observed=", ".join(sorted(met)) or "no error",
            )


def _check_agent(scenario: Scenario, recording: Recording, audit: Audit) -> Iterator[Check]:
    expect = scenario.expect
    if expect.exit is None and expect.receipt is None and expect.output == Output():
        return
    exits = [note for note in recording.notes if note.kind == "exit"]
    if not exits:
        yield Check(
            level="inconclusive",
            code="not-launched",
            title="the agent's exit status and output were not recorded, so they are not judged",
            advice="Start the agent with `retrytrap run`.",
        )
        return
    yield from _check_exit(expect, exits)
    yield from _check_output(expect.output, output_of(recording))
    if expect.receipt:
        effects = [effect for effect in relevant_to(expect.effects or [], audit.effects) if effect.certain]
        yield from check_receipt(scenario, recording, effects)


def _check_exit(expect: Expect, exits: list[Note]) -> Iterator[Check]:
    """An agent that we ended did not choose its status."""
    for note in exits:
        if expect.exit is None or note.ended_by:
            continue
        if expect.exit not in (note.status, "success" if note.status == 0 else "failure"):
            yield Check(
                level="fail",
                code="exit",
                title="the agent did not exit as expected",
                expected={"success": "0", "failure": "anything but 0"}.get(
                    str(expect.exit), str(expect.exit)
                ),
                observed=str(note.status),
            )
            return


def _check_output(wanted: Output, output: str) -> Iterator[Check]:
    folded = output.casefold()
    for text in wanted.contains:
        if text.casefold() not in folded:
            observed = output.strip()[-200:] or "no output"
            yield Check(
                level="fail",
                code="output",
                title="the output lacks some expected text",
                expected=text,
                observed=observed,
            )
    for text in wanted.lacks:
        if text.casefold() in folded:
            line = next((line for line in output.split("\n") if text.casefold() in line.casefold()), text)
            yield Check(
                level="fail",
                code="output",
                title="the output contains forbidden text",
                expected=f"no {text!r}",
                observed=line.strip()[:200],
            )
