"""A retry that is not next to the write that it repeats."""

import pytest

from tests.judge.steps import (
    A_502,
    A_LOST,
    B,
    C,
    delivered,
    error,
    hidden,
)
from tests.judge.verdicts import verdict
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


def test_two_equal_refunds_are_to_review_though_the_later_one_continues_the_earlier_intent():
    assert verdict(A_502, B, A_502, C) == "risk and review"
