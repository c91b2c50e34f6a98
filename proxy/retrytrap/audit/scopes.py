"""Which writes can repeat each other at all."""

from typing import NamedTuple

from retrytrap.model.recording import Recording
from retrytrap.providers.idempotency import KeyRules
from retrytrap.providers.interface import Provider
from retrytrap.providers.operations import Operation


class Scope(NamedTuple):
    """Only writes of one scope can."""

    world: str
    api: str
    account: str
    operation: Operation
    provider: Provider

    @property
    def keys(self) -> KeyRules:
        return self.operation.keys or self.provider.keys


def world_of(recording: Recording) -> str:
    """A replay repeats its recording's answers, and so must not be compared with it."""
    header = recording.header
    return f"replay {header.id}" if header.replay_of else header.world
