"""What a finding says, how it is identified, and how it is accepted."""

import pytest

from retrytrap.config.load import read_accepted
from retrytrap.config.schema import AuditSettings
from retrytrap.model.errors import InputError
from retrytrap.providers import Providers
from tests.judge.steps import (
    A_AGAIN,
    A,
    B,
    C,
    delivered,
    hidden,
    shows,
)
from tests.judge.verdicts import cassette, findings
from tests.support.judging import audit


@pytest.mark.parametrize(
    ("currency", "text"),
    [("jpy", "¥15,000"), ("usd", "$150.00"), ("kwd", "15.000 KWD")],
    ids=["jpy", "usd", "kwd"],
)
def test_amounts_have_their_currencys_decimals(currency, text):
    [finding] = findings(
        cassette(hidden("A", "re_1", currency=currency), delivered("B", "re_2", currency=currency))
    )
    assert f"{text} refunded" in finding.headline


def test_an_id_is_stable_until_the_finding_gets_worse():
    def ids(*steps, **fields):
        return [finding.id for finding in findings(cassette(*steps, **fields))]

    assert ids(A, B) == ids(shows(), A, B, id="other", at=50) != ids(A, B, C)


def test_a_later_attempt_of_the_first_call_does_not_make_it_a_race():
    [finding] = findings(cassette(A, B, A_AGAIN, declared=1))
    assert "was told that the first call had worked" in finding.cause


def test_the_accept_file(tmp_path):
    path = tmp_path / "accepted.txt"
    path.write_bytes(b"\xef\xbb\xbf# reviewed\r\nC9BF1618441E  two items\r\n\r\n")
    assert read_accepted(path) == {"c9bf1618441e"}
    path.write_text("c9bf1618441e\nrefund\n")
    with pytest.raises(InputError, match=r"accepted\.txt:2: "):
        read_accepted(path)


@pytest.mark.parametrize("step", [delivered, hidden])
def test_thousands_of_writes_to_one_target_make_one_finding(step):
    [finding] = audit(
        [cassette(*(step(f"k{n}", f"re_{n}") for n in range(5000)))], Providers(), AuditSettings()
    ).findings
    assert (finding.applied, len(finding.steps)) == (5000, 100)
