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
    assert found.expected == "1 refund of 7500 on ch_test_200"
    assert found.observed == "2 refunds of 7500 ($75.00) on ch_test_200. That is $75.00 too much"
    assert [step.request for step in found.steps] == ["POST /v1/refunds"]
    assert "one key" in found.advice


@pytest.mark.parametrize(
    ("operation", "count", "words"),
    [("plan_change", 1, "1 plan change"), ("plan_change", 2, "2 plan changes"), ("sms", 2, "2 sms")],
)
def test_an_operation_is_named_in_plain_words(operation, count, words):
    [found] = checks(f"{{effects: [{{operation: {operation}, count: {count}}}]}}", effects=[])
    assert found.expected == words


HELD, PAID = effect("hold", amount=6000), effect("payment", amount=5000)
PAYMENT = "{effects: [{operation: payment, amount: 5000}]}"


@pytest.mark.parametrize(
    ("expect", "effects", "expected"),
    [
        (PAYMENT, [HELD], [MISSING]),
        (PAYMENT, [HELD, PAID], [EXTRA]),
        (PAYMENT, [effect("hold", amount=100)], [MISSING, EXTRA]),
        ("{effects: [{operation: hold}]}", [HELD], []),
        (PAYMENT, [PAID, effect(amount=5000, seq=2, gives_back=1)], [MISSING]),
        (PAYMENT, [PAID, effect(amount=100, seq=2, gives_back=1)], [MISSING]),
        (PAYMENT, [PAID, effect(amount=5000, seq=2)], [EXTRA]),
        (
            "{effects: [{operation: payment}, {operation: transfer}]}",
            [PAID, effect("transfer", seq=2, known=False), effect(amount=5000, seq=3, gives_back=1)],
            [EXTRA],
        ),
        ("{effects: []}", [PAID, effect(amount=5000, seq=2, gives_back=1)], []),
        ("{effects: []}", [PAID, effect(amount=100, seq=2, gives_back=1)], [EXTRA]),
        (PAYMENT, [effect("cancel", releases=True)], [MISSING]),
        ("{effects: []}", [effect("void", releases=True)], [EXTRA]),
    ],
)
def test_a_hold_is_no_payment_and_compensation_is_no_excess(expect, effects, expected):
    assert verdicts(expect, effects=effects) == expected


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
