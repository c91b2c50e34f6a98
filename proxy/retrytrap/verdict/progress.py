"""What became of the work in a run's last round: whether it failed, was falsely claimed, or was lost."""

from collections.abc import Iterator, Sequence

from retrytrap.audit import audit
from retrytrap.audit.explain import steps_of
from retrytrap.config.schema import Config
from retrytrap.model.faults import behaviour_of
from retrytrap.model.findings import Effect
from retrytrap.model.recording import HOLD, Declared, Exchange, Note, Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.providers.requests import ApiRequest
from retrytrap.scenario.load import from_data
from retrytrap.scenario.schema import Expect
from retrytrap.verdict.expectations.claims import claims_success, ends_like_success
from retrytrap.verdict.expectations.effects import check_effects, words_for
from retrytrap.verdict.expectations.pairing import is_declared, relevant_to

# An effect, and a write of another name that makes it.
_STEPS_TOWARDS = (("payment", "capture"), (HOLD, "payment"))
_RESUME = "Mark the work as done only after the upstream has confirmed it, and resume unfinished work."
_AT_MOST_ONCE = (
    "With no idempotency key, sending at most once can lose work. Make sure that a person is alerted."
)


def needs_retry(recording: Recording, config: Config, *, retried: bool) -> bool:
    """To leave an effect undone, or never to learn of one, is to give up. One retry that meets no fault is enough."""
    expect = from_data(recording.header.scenario or {}).expect
    exits, exchanges = _last_round(recording)
    if retried and not any(each.outcome.fault and not each.outcome.fault.echo for each in exchanges):
        return False
    if any(note.kind == "undelivered" for note in recording.notes):
        return False  # the webhook has had its retries
    if any(note.status and not note.ended_by for note in exits):
        return True
    if any(claims_success(note, expect.success_output) for note in exits):
        return False
    effects = audit([recording], config.providers(), config.audit, effects=True).effects
    checks = check_effects(expect.effects or [], effects, lambda positions: [])
    codes = {check.code for check in checks}
    is_unsure = not all(effect.known for effect in relevant_to(expect.effects or [], effects))
    # After an excess, one more run would only make the story longer.
    return "effects-missing" in codes or (is_unsure and not (expect.effects and "effects-extra" in codes))


def owed_work(recording: Recording, config: Config, failed: list[list[int]], may_be_slow: bool) -> str:
    """What a process that is still running may yet send. `failed` has the attempts of each call that failed."""
    effects = audit([recording], config.providers(), config.audit, effects=True).effects
    learned = {effect.seq for effect in effects if effect.known}  # by a read, say
    refusals = [note.at for note in recording.notes if note.kind == "undelivered"]
    # A handler that refused an event has told its sender of the failure, and has nothing left to do.
    if refusals and all(each.started < refusals[-1] for each in recording.exchanges if each.outcome.fault):
        return ""
    if seq := next((attempts[-1] for attempts in failed if learned.isdisjoint(attempts)), None):
        return f"a retry of #{seq}"
    if may_be_slow and not recording.exchanges and recording.header.declared is None:
        return "a first request"
    declared = recording.header.declared or []
    is_expected = may_be_slow or any(each.outcome.fault for each in recording.exchanges)
    return next((f"the {words_for(each)}" for each in _lacking(declared, effects) if is_expected), "")


def _lacking(declared: list[Declared], effects: Sequence[Effect]) -> list[Declared]:
    return [each for each in declared if sum(is_declared(effect, each) for effect in effects) < each.count]


def check_progress(
    expect: Expect, missing: Check, recording: Recording, effects: Sequence[Effect], providers: Providers
) -> Iterator[Check]:
    """`missing` says that a declared effect certainly did not happen."""
    exits, exchanges = _last_round(recording)
    lacking = _lacking(expect.effects or [], effects)
    name = f"the {words_for(lacking[0])}" if lacking else "an effect whose money it gave back"
    failed = [
        at
        for at, each in enumerate(recording.exchanges)
        if (fault := each.outcome.fault) and not behaviour_of(fault).only_slows
    ]
    if claim := next((note for note in exits if claims_success(note, expect.success_output)), None):
        yield Check(
            level="fail",
            code="false-claim",
            title=f"the agent claimed success, but {name} is missing",
            expected=missing.expected,
            observed=f"{missing.observed}, and yet it exited 0 and printed:\n{claim.text.strip()[-300:]}",
            steps=steps_of(recording, providers, failed),
            advice="Report success only once the upstream has confirmed every step. Otherwise exit with a failure.",
        )
        return
    if logged := next((note for note in exits if ends_like_success(note, expect.success_output)), None):
        yield Check(
            level="warning",
            code="possible-claim",
            title=f"{name} is missing, yet the agent exited 0 and ended its output as it does after a success",
            observed=logged.text.strip()[-300:],
            advice="If a caller could take that for success, exit with a failure instead.",
        )
    if (
        lacking
        and len(exits) < sum(note.kind == "exit" for note in recording.notes)
        and not any(each.outcome.fault for each in exchanges)
        and not any(_tries(providers.describe(each.request), lacking) for each in exchanges)
    ):
        tried = (providers.describe(recording.exchanges[at].request) for at in failed)
        is_keyless = any(_tries(each, lacking) and not each.keys.honoured for each in tried)
        yield Check(
            level="warning",
            code="lost-work",
            title=f"the work is lost: when it ran again, the agent neither made nor tried {name}",
            steps=steps_of(recording, providers, failed),
            advice=_AT_MOST_ONCE if is_keyless else _RESUME,
        )


def _last_round(recording: Recording) -> tuple[list[Note], list[Exchange]]:
    """Copies start together, so it began after the last exit that a launch follows."""
    launched = max((note.at for note in recording.notes if note.kind == "launch"), default=0)
    exits = [note for note in recording.notes if note.kind == "exit"]
    began = max((note.at for note in exits if note.at < launched), default=0)
    return (
        [note for note in exits if note.at > began],
        [exchange for exchange in recording.exchanges if exchange.started > began],
    )


def _tries(api_request: ApiRequest, lacking: list[Declared]) -> bool:
    name = api_request.operation.name
    return any(
        (
            wanted.operation == name
            and (api_request.amount is None or wanted.amount in (None, api_request.amount))
        )
        or (wanted.operation, name) in _STEPS_TOWARDS
        for wanted in lacking
    )
