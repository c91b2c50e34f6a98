"""Makes a cassette of steps, and audits it."""

from retrytrap.config.schema import AuditSettings
from retrytrap.model.recording import Declared, Header
from retrytrap.providers import Providers
from tests.support.judging import audit
from tests.support.recordings import recording

TICKETS = AuditSettings(id_fields=["ticket"])


def cassette(*steps, id="one", world="live", declared=None, at=0, **fields):
    effects = declared and [Declared(operation="refund", target="ch_test_200", amount=7500, count=declared)]
    found = recording(*steps, header=Header(id=id, world=world, declared=effects, **fields))
    for exchange in found.exchanges:
        exchange.started += at
        exchange.outcome.ended += at
    return found


def findings(*recordings, settings=TICKETS, providers=None):
    return audit(recordings, providers or Providers(), settings).findings


def verdict(*steps, **fields):
    return verdict_of(cassette(*steps, **fields))


def verdict_of(*recordings):
    return " and ".join(finding.kind for finding in findings(*recordings)) or "clean"
