"""Asked while a run goes on: whether a queue would retry the work, and whether more of it may come."""

from retrytrap.audit import audit
from retrytrap.config.schema import Config
from retrytrap.model.recording import Recording
from retrytrap.scenario.load import from_data
from retrytrap.verdict.expectations.claims import claims_success
from retrytrap.verdict.expectations.effects import check_effects, words_for
from retrytrap.verdict.expectations.pairing import lacking_from, relevant_to
from retrytrap.verdict.last_round import last_round


def needs_retry(recording: Recording, config: Config, *, retried: bool) -> bool:
    """To leave an effect undone, or never to learn of one, is to give up. One retry that meets no fault is enough."""
    expect = from_data(recording.header.scenario or {}).expect
    exits, exchanges = last_round(recording)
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
    # After an excess, one more run would only make the report longer.
    return "effects-missing" in codes or (is_unsure and not (expect.effects and "effects-extra" in codes))


def awaited_request(recording: Recording, config: Config, failed: list[list[int]], may_be_slow: bool) -> str:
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
    return next((f"the {words_for(each)}" for each in lacking_from(declared, effects) if is_expected), "")
