"""What a cassette's header says of its run."""

import os
import uuid
from collections.abc import Sequence

from msgspec.structs import replace

from retrytrap.model.recording import ID_FORM, Header, Recording
from retrytrap.redact import Redactor, replayable_env
from retrytrap.run.options import Options
from retrytrap.scenario.load import from_data, to_data
from retrytrap.scenario.schema import Scenario


def header_for(
    scenario: Scenario | None, options: Options, redactor: Redactor, command: Sequence[str]
) -> Header:
    id = uuid.uuid4().hex
    upstream = redactor.text(options.upstream)
    header = Header(id=id, world=upstream, upstream=upstream, command=redactor.value(list(command)))
    header.id_form = (
        options.replay.header.id_form if options.replay and not options.replay.foreign else ID_FORM
    )
    if scenario:
        header.scenario = redactor.value(to_data(scenario))
        header.declared = from_data(header.scenario or {}).expect.effects
    if options.replay:
        recorded = options.replay.header
        header.world, header.upstream, header.replay_of = recorded.world, "replay", recorded.id
    elif upstream == "twin" or (scenario and starts_afresh(scenario)):
        header.world = f"{upstream} {id}"
    return header


def starts_afresh(scenario: Scenario) -> bool:
    """Whether the run acts only on what it makes. If not, to change its keys could repeat an earlier effect."""
    effects = scenario.expect.effects
    return bool(scenario.seed) or (effects is not None and not any(effect.target for effect in effects))


def scenario_of(recording: Recording) -> Scenario | None:
    """What a replay repeats of the recorded run. Its faults are in the recording."""
    data = recording.header.scenario
    if data is None:
        return None
    scenario = from_data(data)
    return replace(scenario, runs=1, env=replayable_env(scenario.env, os.environ))
