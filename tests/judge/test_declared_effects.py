"""Verdicts when the scenario declares how many refunds are meant."""

import pytest

from tests.judge.steps import (
    A_500,
    A_502,
    A_LOST,
    A,
    B,
    C,
)
from tests.judge.verdicts import verdict

# name: (verdict, refunds declared, steps)
CASES = {
    "new key after a 502 makes the first of two": ("clean", 2, [A_502, B]),
    "new key after a 502 and both are made": ("risk", 2, [A_502, B, C]),
    "new key after a 502 makes the only one": ("risk", 1, [A_502, B]),
    "new key after a lost answer makes the second of two": ("clean", 2, [A_LOST, B]),
    "three are made of two": ("duplicate", 2, [A_LOST, B, C]),
    "new key after a 500 may make two of one": ("possible", 1, [A_500, B]),
    "two are made of one": ("duplicate", 1, [A, B]),
}


@pytest.mark.parametrize(("expected", "declared", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, declared, steps):
    assert verdict(*steps, declared=declared) == expected
