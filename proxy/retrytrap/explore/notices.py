"""An agent may report a failure by the same undescribed write by which it reports success, as in a chat channel."""

from msgspec.structs import replace

from retrytrap.explore.results import Run
from retrytrap.model.faults import behaviour_of
from retrytrap.providers import Providers
from retrytrap.providers.requests import UNCLASSIFIED
from retrytrap.run.options import Options
from retrytrap.scenario.load import from_data, to_data
from retrytrap.verdict.judge import judge


def without_notices(run: Run, options: Options) -> Run:
    """If another call failed and no two such writes are equal, their number convicts nobody. They go to review."""
    recording, providers = run.recording, Providers(options.config.apis)
    declared = recording.header.declared or []
    others = [effect for effect in declared if effect.operation != UNCLASSIFIED.name]
    if run.verdict.result != "unsafe" or len(others) == len(declared):
        return run
    failed, digests = False, []
    for exchange in recording.exchanges:
        api_request, fault = providers.describe(exchange.request), exchange.outcome.fault
        if api_request.operation is UNCLASSIFIED:
            digests.append(api_request.provider.digest(exchange.request, api_request))
        elif fault and (exchange.outcome.shown or not exchange.outcome.delivered):
            failed |= not behaviour_of(fault).crashes
    if not failed or len(set(digests)) < len(digests):
        return run
    scenario = from_data(recording.header.scenario or {})
    scenario.expect.effects = others
    header = replace(recording.header, declared=others, scenario=to_data(scenario))
    return Run(
        recording, judge([replace(recording, header=header)], options.config, accepted=options.accepted)
    )
