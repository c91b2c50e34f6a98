"""Which reads settle what became of a write, and which do not."""

import pytest

from tests.judge.steps import (
    A_500,
    A_502,
    A_LOST,
    NO_ANSWER,
    PAY,
    B,
    charge,
    delivered,
    shows,
)
from tests.judge.verdicts import verdict
from tests.support.recordings import get, listed, made, ok, post, refused


def charge_shows(refunded):
    return get("/v1/charges/ch_test_200"), ok(charge("ch_test_200", amount_refunded=refunded))


SEARCH = get("/v1/charges/search?query=x"), ok({"object": "search_result", "data": [], "has_more": False})
PAY_CUSTOMER = post("/v1/charges", f"{PAY}&customer=cus_1")
OLD = made("re_0") | {"created": 1000}

CASES = {
    "the list was read before the write": ("duplicate", [shows(), A_LOST, B]),
    "charge shows nothing refunded before the retry": ("clean", [A_502, charge_shows(0), B]),
    "charge shows the refund before the retry": ("review", [A_LOST, charge_shows(7500), B]),
    "charge's total covers only the retry": ("risk", [A_500, B, charge_shows(7500)]),
    "charge's total covers both but its start is unknown": ("possible", [A_500, B, charge_shows(15000)]),
    "charge's total grows by both": ("duplicate", [charge_shows(0), A_500, B, charge_shows(15000)]),
    "list shows that the 500 committed": ("clean", [A_500, shows("re_1")]),
    "list shows that the 500 did not commit": ("clean", [A_500, shows()]),
    "listed refund was there before the 500": ("risk", [shows("re_0"), A_500, B, shows("re_2", "re_0")]),
    "listed refund is older than the 500": (
        "risk",
        [A_500, delivered("B", "re_2", created=9000), (shows()[0], ok(listed() | {"data": [OLD]}))],
    ),
    "list of another charge settles nothing": (
        "unknown",
        [A_500, (get("/v1/refunds?charge=ch_other"), ok(listed()))],
    ),
    "later page of a list settles nothing": (
        "unknown",
        [A_500, (get("/v1/refunds?charge=ch_test_200&starting_after=re_7"), ok(listed()))],
    ),
    "empty search settles nothing": ("unknown", [(PAY_CUSTOMER, NO_ANSWER), SEARCH]),
    "empty search does not make a retry safe": (
        "risk",
        [(PAY_CUSTOMER, refused()), SEARCH, (PAY_CUSTOMER, ok(charge("ch_1")))],
    ),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert sorted(verdict(*steps).split(" and ")) == expected.split(" and ")
