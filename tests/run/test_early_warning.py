"""The auditor that warns while a run is still going."""

import pytest

from retrytrap.config.schema import Config
from retrytrap.model.recording import Header
from retrytrap.providers import Providers
from retrytrap.run.early_warning import EarlyWarning
from tests.judge.steps import A_LOST, B, C
from tests.judge.verdicts import cassette
from tests.support.recordings import made, ok, refund


def test_it_warns_once_at_the_duplicate():
    auditor = EarlyWarning(Header(id="x", world="live"), Providers(), Config())
    others = [
        (refund(f"k{n}", f"charge=ch_{n}&amount=1"), ok(made(f"re_x{n}", f"ch_{n}"))) for n in range(3000)
    ]
    said = [
        len(auditor.add(exchange, Providers().describe(exchange.request)))
        for exchange in cassette(A_LOST, *others, B, C).exchanges
    ]
    assert (said[-2], sum(said)) == (1, 1)


@pytest.mark.parametrize(
    "later",
    [
        [(refund("k", "charge=ch_1&amount=1"), ok(made("re_2", "ch_1")))],
        [(refund("k", "charge=ch_1&amount=1"), ok(made("re_1", "ch_1")))],
        [A_LOST, B],
    ],
)
def test_to_put_off_plain_writes_changes_no_warning(later, monkeypatch):
    def warnings():
        auditor = EarlyWarning(Header(id="x", world="live"), Providers(), Config())
        return [
            [found.id for found in auditor.add(each, Providers().describe(each.request))]
            for each in exchanges
        ]

    exchanges = cassette((refund("k", "charge=ch_1&amount=1"), ok(made("re_1", "ch_1"))), *later).exchanges
    putting_off = warnings()
    monkeypatch.setattr(EarlyWarning, "_can_wait", lambda *arguments: False)
    assert putting_off == warnings()
