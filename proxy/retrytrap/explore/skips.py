"""Which trials need no run. An agent that does not vary does the same again if it is shown the same again."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from retrytrap.faults.plan import FaultPlan
from retrytrap.faults.rules import selector_for
from retrytrap.model.recording import Recording, restarts_service
from retrytrap.providers import Providers
from retrytrap.providers.operations import MODEL
from retrytrap.scenario.schema import Scenario


def is_repeatable(clean_runs: Sequence[Recording], providers: Providers, *, model_varies: bool) -> bool:
    """Whether they made the same requests in the same order, and asked no model that may answer otherwise."""
    runs = {
        tuple(
            selector_for(each.request, providers.read(each)) for each in providers.judged(recording.exchanges)
        )
        for recording in clean_runs
    }
    return len(runs) == 1 and not (model_varies and MODEL.name in runs.pop())


def follows(scenario: Scenario, earlier: Scenario, recording: Recording, providers: Providers) -> bool:
    """Whether the scenario would have put the very faults on the earlier one's recording that it had."""
    if (
        replace(scenario, faults=[]) != replace(earlier, faults=[])
        or scenario.races
        or any(restarts_service(note) for note in recording.notes)
        or any(rule.after for rule in scenario.faults)
    ):
        return False
    plan = FaultPlan(scenario.faults)
    launches = [note.at for note in recording.notes if note.kind == "launch"]
    for exchange in providers.judged(recording.exchanges):
        if (fault := exchange.outcome.fault) and fault.echo:
            continue
        plan.round = bisect_right(launches, exchange.started)
        rule = plan.pick(exchange.request, providers.read(exchange))
        if (rule and rule.fault()) != fault:
            return False
    return not plan.unfired()
