"""What a search did not try, and so what its pass does not cover."""

from collections.abc import Iterator

from retrytrap.explore.clean_runs import Baseline
from retrytrap.explore.plan import sample
from retrytrap.explore.runner import TrialRunner
from retrytrap.explore.settings import KINDS, OPT_IN
from retrytrap.explore.trials import TrialRuns
from retrytrap.model.faults import FAULTS, behaviour_of
from retrytrap.model.recording import Recording, restarts_service

_DECLINES = [spec for behaviour in FAULTS.values() for spec in behaviour.trials if spec.declines]


def not_tried(baseline: Baseline, trials: list[TrialRuns], runner: TrialRunner) -> Iterator[str]:
    settings = runner.settings
    writes, left_out = baseline.writes, [kind for kind in KINDS if kind not in settings.kinds]
    if skipped := [kind for kind in left_out if kind not in OPT_IN]:
        yield f"the kinds that you left out: {', '.join(skipped)}"
    yield from (f"{kind} (add --with {kind})" for kind in left_out if kind in OPT_IN)
    if "redeliver" in settings.kinds and not all(write.in_process for write in writes):
        yield "redeliver, on any host that has no stand-in"
    for spec in _DECLINES if any(write.takes_money and write.strict_keys for write in writes) else ():
        if spec.option in settings.kinds - settings.asked:
            yield f"{spec.title} on a payment, where a 402 means that the card was declined (add --with {spec.option})"
    if others := len(writes) - len(sample(writes)):
        yield f"{others:,} of {len(writes):,} writes, since only a sample of each batch of similar writes is tried"
    if any(map(_outwaited, trials)):
        yield f"the agent's own time-out, since it was still waiting after {settings.hold:g} s (raise --hold)"
    if any(map(_refused_to_retry, trials)):
        yield "a retry long after a failure: the agent refused the immediate one, as it would while it holds a lease"
    yield from _of_services(trials, runner)
    if not baseline.scenario.expect.success_output and runner.options.works_in_background:
        yield "false claims of success, since the trigger may only queue the work (set `expect.success_output`)"
    elif not baseline.scenario.expect.success_output:
        yield "false claims of success, since the clean runs did not all exit 0 with the same output"
    if settings.depth == 1:
        yield "a second fault while the agent recovers from the first (add --depth 2)"
    if settings.shard[1] > 1:
        yield "the trials of the other shards"


def _of_services(trials: list[TrialRuns], runner: TrialRunner) -> Iterator[str]:
    if runner.options.attach:
        yield "every trial with a crash, and a second worker in a race: --attach cannot kill or start a process"
    recordings = [trial.worst.recording for trial in trials]
    notes = [note for recording in recordings for note in recording.notes]
    for service, why in dict.fromkeys((n.service, n.text) for n in notes if n.kind == "one-copy"):
        yield f"a race with a second copy of {service}, since {why}"
    shares_a_server = runner.options.works_in_background or any(note.kind == "webhook" for note in notes)
    if shares_a_server and any(map(_never_met, recordings)) and not any(n.kind == "one-copy" for n in notes):
        yield "two writes at once: only one came, so a lock held the other back, or one process had both jobs"
    for service in dict.fromkeys(name for recording in recordings for name in _never_resumed(recording)):
        yield f"the queue's own retry after a crash of {service}: none came while retrytrap waited"


def _never_resumed(recording: Recording) -> Iterator[str]:
    """The services after whose crash no request came, until the trigger was repeated."""
    for crash in (note for note in recording.notes if restarts_service(note)):
        exit = next((note for note in recording.notes if note.kind == "exit" and note.at > crash.at), None)
        if (
            exit
            and not exit.status
            and not any(crash.at < each.started < exit.at for each in recording.exchanges)
        ):
            yield crash.service


def _refused_to_retry(trial: TrialRuns) -> bool:
    """Whether its last start failed, and sent nothing."""
    recording = trial.worst.recording
    starts = [note for note in recording.notes if note.kind == "launch"]
    if len(starts) <= trial.planned.scenario.copies or not trial.planned.scenario.faults:
        return False
    last_exit = [note for note in recording.notes if note.kind == "exit"][-1]
    return bool(last_exit.status) and all(each.started < starts[-1].at for each in recording.exchanges)


def _never_met(recording: Recording) -> bool:
    """Whether a write waited for its rival until the time ran out."""
    return any(
        behaviour_of(fault := each.outcome.fault).pause == "at-barrier"
        and fault
        and (each.outcome.ended or 0) - each.started >= (fault.seconds or 0)
        for each in recording.exchanges
    )


def _outwaited(trial: TrialRuns) -> bool:
    if not any(rule.behaviour.pause == "by-timing" for rule in trial.planned.scenario.faults):
        return False
    outcomes = (exchange.outcome for run in trial.runs for exchange in run.recording.exchanges)
    return any(outcome.delivered and behaviour_of(outcome.fault).pause == "by-timing" for outcome in outcomes)
