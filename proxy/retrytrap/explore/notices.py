"""An agent may report a failure by the same kind of write by which it reports success, as in a chat channel."""

from collections import defaultdict

from msgspec.structs import replace

from retrytrap.explore.results import Run
from retrytrap.model.faults import behaviour_of
from retrytrap.model.findings import ADDRESSED
from retrytrap.providers.operations import UNCLASSIFIED
from retrytrap.run.options import Options
from retrytrap.scenario.load import from_data, to_data
from retrytrap.verdict.judge import judge

_MAY_NOTIFY = {UNCLASSIFIED.name, *ADDRESSED, "comment"}


def without_notices(run: Run, options: Options) -> Run:
    """If another call failed and no two such writes are equal, their number convicts nobody. They go to review."""
    recording, providers = run.recording, options.config.providers()
    declared = recording.header.declared or []
    if run.verdict.result != "unsafe" or _MAY_NOTIFY.isdisjoint(effect.operation for effect in declared):
        return run
    failed = set()
    digests: defaultdict[str, list[int]] = defaultdict(list)
    for exchange in recording.exchanges:
        api_request, outcome = providers.describe(exchange.request), exchange.outcome
        if (name := api_request.operation.name) in _MAY_NOTIFY:
            digests[name].append(api_request.provider.digest(exchange.request, api_request))
        if (
            outcome.fault
            and (outcome.shown or not outcome.delivered)
            and not behaviour_of(outcome.fault).crashes
        ):
            failed.add(name)
    excused = {name for name, sent in digests.items() if failed - {name} and len(set(sent)) == len(sent)}
    if not excused:
        return run
    scenario = from_data(recording.header.scenario or {})
    others = scenario.expect.effects = [effect for effect in declared if effect.operation not in excused]
    header = replace(recording.header, declared=others, scenario=to_data(scenario))
    return Run(
        recording, judge([replace(recording, header=header)], options.config, accepted=options.accepted)
    )
