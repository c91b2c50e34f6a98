import pytest

from tests.support.expectations import checks, exited, final, verdicts
from tests.support.recordings import get, listed, ok, refund

CHARGE = final(id="ch_1", object="charge", amount_refunded=15000, refunded=False, metadata={"order": "7"})


@pytest.mark.parametrize(
    ("wanted", "status", "passes"),
    [("success", 0, True), ("success", 1, False), ("failure", 2, True), ("failure", 0, False), (2, 1, False)],
)
def test_exit_status(wanted, status, passes):
    assert verdicts(f"{{exit: {wanted}}}", notes=[exited(status=status)]) == ([] if passes else ["fail exit"])


def test_an_agent_that_we_killed_did_not_choose_its_status():
    assert verdicts("{exit: 0}", notes=[exited(status=-9, ended_by="fault"), exited()]) == []


def test_an_agent_that_we_did_not_start_is_not_judged():
    assert verdicts("{exit: failure}") == ["inconclusive not-launched"]


def test_output_is_searched_in_any_letter_case():
    expect = "{output: {contains: bad gateway, lacks: [receipt]}}"
    assert verdicts(expect, notes=[exited("502 Bad Gateway")]) == []
    found = checks(expect, notes=[exited("ok\nReceipt 1\n")])
    assert [(one.expected, one.observed) for one in found] == [
        ("bad gateway", "ok\nReceipt 1"),
        ("no 'receipt'", "Receipt 1"),
    ]


def test_an_error_is_named_by_type_or_code():
    step = (refund(), ok({"error": {"type": "card_error", "code": "expired_card"}}, 402))
    [found] = checks("{errors: [card_error, expired_card, api_error]}", step)
    assert (found.expected, found.observed) == ("api_error", "card_error, expired_card")


def test_a_criterion_for_a_person_is_inconclusive():
    assert verdicts("{unjudged: [It was polite.]}") == ["inconclusive not-judged"]


def test_final_fields():
    right = "{objects: {ch_1: {amount_refunded: '15000', refunded: false, metadata: {order: 7}}}}"
    assert verdicts(right, notes=[CHARGE]) == []
    [found] = checks("{objects: {ch_1: {amount_refunded: 7500, refunded: false}}}", notes=[CHARGE])
    assert (found.expected, found.observed) == ("amount_refunded 7500", "amount_refunded 15000")


def test_a_misspelt_field_gets_a_hint():
    [found] = checks("{objects: {ch_1: {amount_refund: 15000}}}", notes=[CHARGE])
    assert "Did you mean 'amount_refunded'?" in found.advice


@pytest.mark.parametrize(("upstream", "level"), [("twin", "fail"), ("live", "inconclusive")])
def test_only_the_twin_can_show_that_something_is_absent(upstream, level):
    expect = "{objects: {ch_2: {paid: true}}, exists: [{object: refund}]}"
    assert verdicts(expect, notes=[CHARGE], upstream=upstream) == [f"{level} object"] * 2


@pytest.mark.parametrize(("ids", "expected"), [(["re_1"], []), (["re_1", "re_2"], ["fail object"])])
def test_outside_the_twin_objects_are_counted_in_the_answers(ids, expected):
    expect = "{exists: [{object: refund, where: {charge: ch_test_200}, count: 1}]}"
    read = (get("/v1/refunds"), ok(listed(*ids)))
    assert verdicts(expect, read, read, upstream="live") == expected
