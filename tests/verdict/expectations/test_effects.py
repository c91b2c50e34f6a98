from itertools import permutations

import pytest

from tests.support.expectations import checks, effect, verdicts

ONE = "{effects: [{operation: refund, target: ch_test_200, amount: 7500}]}"
MISSING, EXTRA = "fail effects-missing", "fail effects-extra"


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ([effect()], []),
        ([effect(target="pi_1", aliases=("pi_1", "ch_test_200"))], []),
        ([effect(), effect("customer", moves_money=False)], []),
        ([], [MISSING]),
        ([effect(), effect()], [EXTRA]),
        ([effect(), effect("payout")], [EXTRA]),
        ([effect(amount=75)], [MISSING, EXTRA]),
        ([effect(target="ch_other")], [MISSING, EXTRA]),
        ([effect(certain=False)], ["inconclusive effects-missing"]),
        ([effect(), effect(certain=False)], ["inconclusive effects-extra"]),
    ],
)
def test_one_declared_refund(effects, expected):
    assert verdicts(ONE, effects=effects) == expected


def test_a_failure_gives_expected_and_observed():
    [found] = checks(ONE, effects=[effect(), effect()])
    assert found.expected == "1 x refund of 7500 on ch_test_200"
    assert found.observed == "2 x refund of 7500 ($75.00) on ch_test_200"


def test_an_empty_list_forbids_moving_money_and_no_list_allows_it():
    assert verdicts("{effects: []}", effects=[effect()]) == [EXTRA]
    assert verdicts("{}", effects=[effect()]) == []


def test_a_declared_effect_counts_even_if_it_moves_no_money():
    customer = effect("customer", moves_money=False)
    assert verdicts("{effects: [{operation: customer}]}", effects=[customer, customer]) == [EXTRA]


def test_the_currency_must_match_in_any_letter_case():
    assert verdicts("{effects: [{operation: refund, currency: USD}]}", effects=[effect()]) == []
    assert verdicts("{effects: [{operation: refund, currency: eur}]}", effects=[effect()]) == [MISSING, EXTRA]


@pytest.mark.parametrize("effects", list(permutations([effect(), effect(amount=1), effect(target="ch_2")])))
def test_overlapping_declarations_are_paired_in_any_order(effects):
    declared = "{operation: refund}, {operation: refund, amount: 7500}, {operation: refund, target: ch_2}"
    assert verdicts(f"{{effects: [{declared}]}}", effects=effects) == []
