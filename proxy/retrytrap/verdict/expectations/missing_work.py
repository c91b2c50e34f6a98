"""What the agent made of a declared effect that did not happen: whether it claimed success, or lost the work."""

from collections.abc import Iterator, Sequence

from retrytrap.audit.explain import steps_of
from retrytrap.model.faults import behaviour_of
from retrytrap.model.findings import Effect
from retrytrap.model.recording import HOLD, Declared, Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.scenario.schema import Expect
from retrytrap.verdict.expectations.claims import claims_success, ends_like_success
from retrytrap.verdict.expectations.effects import words_for
from retrytrap.verdict.expectations.pairing import lacking_from
from retrytrap.verdict.last_round import last_round

# An effect, and a write of another name that makes it.
_STEPS_TOWARDS = (("payment", "capture"), (HOLD, "payment"))
_RESUME = "Mark the work as done only after the upstream has confirmed it, and resume unfinished work."
_AT_MOST_ONCE = (
    "With no idempotency key, sending at most once can lose work. Make sure that a person is alerted."
)


def check_missing_work(
    expect: Expect, missing: Check, recording: Recording, effects: Sequence[Effect], providers: Providers
) -> Iterator[Check]:
    """`missing` says that a declared effect certainly did not happen."""
    exits, exchanges = last_round(recording)
    lacking = lacking_from(expect.effects or [], effects)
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
