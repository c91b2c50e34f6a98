"""Asked while a run goes on: whether a queue would retry the work, and whether more of it may come."""

from retrytrap.history import History
from retrytrap.history.output import claims_success
from retrytrap.judge.declared import Balance
from retrytrap.model.faults import behaviour_of
from retrytrap.model.recording import Awaited


def needs_retry(history: History, *, retried: bool) -> bool:
    """To leave an effect undone, or never to learn of one, is to give up. One retry that meets no fault is enough."""
    [run] = history.runs
    life, expect = run.life, run.expect
    if retried and not any(each.fault and not each.fault.echo for each in run.events(life.last_round_began)):
        return False
    if life.undelivered:
        return False  # the webhook has had its retries
    if any(each.status and not each.ended_by for each in life.last_exits):
        return True
    if any(claims_success(each, expect.success_output) for each in life.last_exits):
        return False
    balance = Balance(history, run, expect.effects or [])
    is_unsure = not all(effect.known for effect in balance.relevant)
    # After an excess, one more run would only make the report longer.
    return bool(balance.shortfall()) or (is_unsure and not (expect.effects and balance.surplus()))


def unresumed_service(history: History) -> str:
    """A service that was killed after its write committed, if the agent never came back to that write.

    A caller that was told of the failure has taken the work back, so then no queue still holds it.
    """
    [run] = history.runs
    life, unknown = run.life, [each.seq for each in history.effects if each.certain and not each.known]
    was_told = any(each.status for each in life.exits if not each.ended_by) or any(
        not each.status or each.status >= 300 for each in life.deliveries
    )
    was_killed = any(behaviour_of(each.fault).crashes for each in run.cite(unknown))
    return life.crashes[-1].service if life.crashes and was_killed and not was_told else ""


def awaited_request(history: History, failed: list[list[int]], may_be_slow: bool) -> Awaited | None:
    """What a process that is still running may yet send. `failed` has the attempts of each call that failed."""
    [run] = history.runs
    refused, last_fault = run.life.last_undelivered, run.traffic.last_fault
    # A handler that refused an event has told its sender of the failure, and has nothing left to do.
    if refused is not None and (last_fault is None or last_fault < refused):
        return None
    learned = {effect.seq for effect in history.effects if effect.known}  # by a read, say
    if seq := next((attempts[-1] for attempts in failed if learned.isdisjoint(attempts)), None):
        return seq
    if may_be_slow and not len(run) and run.expect.effects is None:
        return 0
    is_expected = may_be_slow or last_fault is not None
    return next(iter(Balance(history, run, run.expect.effects).lacking), None) if is_expected else None
