"""What a search did not try, and so what its pass does not cover. report/search.py has the words for each name."""

from collections.abc import Iterator
from typing import NamedTuple

from retrytrap.history.run import Run
from retrytrap.model.faults import FAULTS, behaviour_of
from retrytrap.search.clean_runs import Baseline
from retrytrap.search.plan import sample
from retrytrap.search.settings import KINDS, OPT_IN, Settings
from retrytrap.search.trials import TrialRuns
from retrytrap.search.workload import Workload

_DECLINES = [spec for behaviour in FAULTS.values() for spec in behaviour.trials if spec.declines]


class NotTried(NamedTuple):
    name: str
    values: tuple[object, ...] = ()


def not_tried(
    baseline: Baseline, trials: list[TrialRuns], settings: Settings, workload: Workload
) -> Iterator[NotTried]:
    writes, left_out = baseline.writes, [kind for kind in KINDS if kind not in settings.kinds]
    runs = [trial.worst.run for trial in trials]
    if skipped := [kind for kind in left_out if kind not in OPT_IN]:
        yield NotTried("skipped", (", ".join(skipped),))
    yield from (NotTried("opt-in", (kind,)) for kind in left_out if kind in OPT_IN)
    if "redeliver" in settings.kinds and not all(write.in_process for write in writes):
        yield NotTried("redeliver")
    if any(write.takes_money and write.strict_keys for write in writes):
        unasked = settings.kinds - settings.asked
        yield from (
            NotTried("decline", (each.title, each.option)) for each in _DECLINES if each.option in unasked
        )
    if others := len(writes) - len(sample(writes)):
        yield NotTried("batch", (others, len(writes)))
    if any(trial.result == "not-tried" for trial in trials):
        yield NotTried("time-out", (settings.hold,))
    life = baseline.runs[0].life
    if life.shimless:
        yield NotTried("shimless", (life.shimless[0],))
    elif not baseline.scenario.fast_forward:
        yield NotTried("clock" if workload.can_be_killed else "attached-clock")
    elif others_time := [*life.own_clocks, *(each.place for each in life.tunnels)]:
        yield NotTried("own-clock", (", ".join(others_time),))
    if not workload.can_be_killed:
        yield NotTried("crash")
    if workload.why_no_copies and "copies" in settings.kinds:
        yield NotTried(workload.why_no_copies[0], workload.why_no_copies[1:])
    uncopied = dict.fromkeys(each for run in runs for each in run.life.uncopied_services)
    yield from (NotTried("second-copy", each) for each in uncopied)
    shares_a_server = workload.works_in_background or any(run.life.deliveries for run in runs)
    if shares_a_server and not uncopied and any(map(_never_met, runs)):
        yield NotTried("race")
    for service in dict.fromkeys(name for run in runs for name in _never_resumed(run)):
        yield NotTried("queue-retry", (service,))
    if not workload.has_output:
        yield NotTried("claims-of-job")
    elif not (baseline.scenario.expect.success_output or baseline.scenario.expect.usual_output):
        yield NotTried("claims-in-background" if workload.works_in_background else "claims")
    if settings.depth == 1:
        yield NotTried("second-fault")
    if settings.shard[1] > 1:
        yield NotTried("shards")


def _never_resumed(run: Run) -> Iterator[str]:
    """The services after whose crash no request came, until the work was set off again."""
    for crash in run.life.crashes:
        exit = next((each for each in run.life.exits if each.at > crash.at), None)
        if exit and not exit.status and not any(each.started < exit.at for each in run.events(crash.at)):
            yield crash.service


def _never_met(run: Run) -> bool:
    """Whether a write waited for its rival until the time ran out."""
    return any(
        each.fault
        and behaviour_of(each.fault).pause == "at-barrier"
        and (each.ended or 0) - each.started >= (each.fault.seconds or 0)
        for each in run.events()
    )
