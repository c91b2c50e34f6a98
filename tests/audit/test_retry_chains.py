"""A retry that is not next to the write that it repeats."""

import pytest

from tests.audit.steps import (
    A_500,
    A_502,
    A_LOST,
    B,
    C,
    closed,
    delivered,
    error,
    hidden,
)
from tests.audit.verdicts import verdict
from tests.support.recordings import refund, refused

CASES = {
    "third key after the second got a 502": ("duplicate", [A_LOST, (refund("B"), refused()), C]),
    "third key after the second was rate limited": ("duplicate", [A_LOST, (refund("B"), error(429)), C]),
    "second key commits unseen and a third follows": ("duplicate", [A_502, hidden("B", "re_2"), C]),
    "a third equal refund after a duplicate": ("duplicate and review", [A_LOST, B, C]),
    "another refund comes between the write and its retry": (
        "duplicate",
        [A_LOST, delivered("X", "re_9", "&amount=100", amount=100), B],
    ),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert sorted(verdict(*steps).split(" and ")) == expected.split(" and ")


def test_a_late_retry_of_the_first_intent_is_compared_with_the_intents_between():
    declined = refund("A"), closed(error(402))
    assert "review" in verdict(A_500, hidden("B", "re_2"), declined, C, (refund("D"), error(500)))
