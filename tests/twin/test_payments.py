"""Payments, refunds and idempotency, through the official SDK."""

import pytest
import stripe

from retrytrap.model.errors import Unsupported

PAY = {"amount": 2000, "currency": "usd", "confirm": True, "payment_method": "pm_card_visa"}
REFUND = {"charge": "ch_1", "amount": 7500}
KEY = {"idempotency_key": "A"}


def refusal(send, *args):
    with pytest.raises(stripe.StripeError) as caught:
        send(*args)
    error = caught.value.json_body["error"]
    return caught.value.http_status, error.get("code") or error["type"], error.get("param")


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"charge": "ch_1", "amount": 20001}, (400, "invalid_request_error", "amount")),
        ({"charge": "ch_2"}, (404, "resource_missing", "id")),
        ({"payment_intent": "pi_2"}, (400, "resource_missing", "payment_intent")),
        ({"amount": 1}, (400, "invalid_request_error", None)),
        ({"charge": "ch_1", "amount": 0}, (400, "parameter_invalid_integer", "amount")),
        ({"charge": "ch_1", "amount": "1.5"}, (400, "parameter_invalid_integer", "amount")),
        ({"charge": "ch_1", "note": "x"}, (400, "parameter_unknown", "note")),
    ],
)
def test_a_refund_is_refused_as_stripe_refuses_it(v1, params, expected):
    assert refusal(v1.refunds.create, params) == expected


def test_no_amount_means_all_that_remains(v1):
    v1.refunds.create(REFUND)
    rest = v1.refunds.create({"payment_intent": "pi_1", "expand": ["balance_transaction"]})
    assert (rest.amount, rest.charge, rest.balance_transaction.amount) == (12500, "ch_1", -12500)
    assert refusal(v1.refunds.create, REFUND)[1] == "charge_already_refunded"
    assert "refunds" not in v1.charges.retrieve("ch_1")
    assert len(v1.charges.retrieve("ch_1", {"expand": ["refunds"]}).refunds.data) == 2


def test_a_key_replays_its_first_answer_for_a_day(v1, twin):
    first, second = v1.refunds.create(REFUND, KEY), v1.refunds.create(dict(reversed(REFUND.items())), KEY)
    old, new = first.last_response.headers, second.last_response.headers
    assert (second.id, new["Idempotent-Replayed"], new["Original-Request"]) == (
        first.id,
        "true",
        old["Request-Id"],
    )
    assert new["Request-Id"] != old["Request-Id"]
    assert refusal(v1.refunds.create, REFUND | {"amount": 1}, KEY)[:2] == (400, "idempotency_error")
    assert refusal(v1.customers.create, {}, KEY)[:2] == (400, "idempotency_error")
    assert v1.customers.create({}, KEY | {"stripe_account": "acct_1"}).id
    twin.advance(24 * 3600 + 1)
    assert v1.refunds.create(REFUND, KEY).id != first.id


def test_a_key_stores_a_decline_but_not_an_invalid_request(v1, twin):
    assert refusal(v1.refunds.create, REFUND | {"note": "x"}, KEY)[0] == 400
    assert v1.refunds.create(REFUND, KEY).amount == 7500
    declined = PAY | {"payment_method": "pm_card_visa_chargeDeclined"}
    assert {refusal(v1.payment_intents.create, declined, {"idempotency_key": "B"})[0] for _ in range(2)} == {
        402
    }
    assert [charge["status"] for charge in twin.objects("charge")] == ["succeeded", "failed"]
    assert refusal(v1.refunds.create, REFUND, {"idempotency_key": "x" * 256})[1] == "idempotency_error"


def test_a_decline_leaves_the_intent_open_for_another_card(v1):
    with pytest.raises(stripe.CardError) as caught:
        v1.payment_intents.create(PAY | {"payment_method": "pm_card_visa_chargeDeclinedInsufficientFunds"})
    error = caught.value.error
    assert (error.decline_code, error.payment_intent.status) == (
        "insufficient_funds",
        "requires_payment_method",
    )
    assert v1.charges.retrieve(error.charge).status == "failed"
    assert (
        v1.payment_intents.confirm(error.payment_intent.id, {"payment_method": "pm_card_visa"}).status
        == "succeeded"
    )
    assert (
        refusal(v1.payment_intents.confirm, error.payment_intent.id)[1] == "payment_intent_unexpected_state"
    )


def test_manual_and_partial_capture_and_cancel(v1):
    held, other = (v1.payment_intents.create(PAY | {"capture_method": "manual"}) for _ in range(2))
    assert (held.status, held.amount_capturable) == ("requires_capture", 2000)
    assert v1.payment_intents.capture(held.id, {"amount_to_capture": 500}).amount_received == 500
    assert refusal(v1.refunds.create, {"payment_intent": held.id, "amount": 501})[0] == 400
    assert v1.payment_intents.cancel(other.id).status == "canceled"


def test_authentication_waits_on_session_and_fails_off_it(v1):
    pay = PAY | {"payment_method": "pm_card_authenticationRequired"}
    assert v1.payment_intents.create(pay).status == "requires_action"
    assert refusal(v1.payment_intents.create, pay | {"off_session": True})[:2] == (
        402,
        "authentication_required",
    )


def test_a_saved_card_pays_later(v1):
    card = {"number": "4242 4242 4242 4242", "exp_month": 1, "exp_year": 2040}
    method = v1.payment_methods.create({"type": "card", "card": card})
    assert (
        v1.setup_intents.create({"customer": "cus_1", "payment_method": method.id, "confirm": True}).status
        == "succeeded"
    )
    later = PAY | {"customer": "cus_1", "payment_method": method.id, "off_session": True}
    assert [v1.payment_intents.create(later).status for _ in range(2)] == ["succeeded"] * 2


def test_a_refund_can_fail_after_it_succeeded(v1):
    paid = v1.payment_intents.create(PAY | {"payment_method": "pm_card_refundFail"})
    refund = v1.refunds.create({"payment_intent": paid.id})
    assert (refund.status, v1.refunds.retrieve(refund.id).status) == ("succeeded", "failed")


def test_lists_are_newest_first_and_paged(v1):
    made = [v1.refunds.create(REFUND | {"amount": 1}).id for _ in range(12)]
    page = v1.refunds.list({"charge": "ch_1"})
    assert (len(page.data), page.has_more) == (10, True)
    assert [refund.id for refund in page.auto_paging_iter()] == made[::-1]
    assert [refund.id for refund in v1.refunds.list({"ending_before": made[9], "limit": 500}).data] == made[
        :9:-1
    ]


def test_metadata_merges_and_unsets(v1):
    v1.customers.update("cus_1", {"metadata": {"a": "1", "b": "2"}})
    assert v1.customers.update("cus_1", {"metadata": {"a": "", "c": "3"}}).metadata.to_dict() == {
        "b": "2",
        "c": "3",
    }
    assert refusal(v1.customers.update, "cus_1", {"metadata": {"a": "x" * 501}})[0] == 400


def test_search_lags(v1, twin):
    v1.customers.create({"email": "new@example.com"})
    query = {"query": "email:'new@example.com'"}
    assert not v1.customers.search(query).data
    twin.advance(3600)
    assert len(v1.customers.search(query).data) == 1


def test_what_is_not_modelled_is_loud_and_changes_nothing(v1, twin):
    with pytest.raises(Unsupported, match="automatic_tax"):
        v1.invoices.create({"customer": "cus_1", "automatic_tax": {"enabled": True}})
    assert twin.objects("invoice") == []


def test_mcp_tools_act_on_the_same_state(v1, tool):
    assert not tool("create_refund", payment_intent="pi_1", amount=7500)["isError"]
    tool(
        "stripe_api_write", stripe_api_operation_id="PostRefunds", parameters={"charge": "ch_1", "amount": 1}
    )
    assert v1.charges.retrieve("ch_1").amount_refunded == 7501
    assert tool("create_refund", payment_intent="pi_1", amount=20000)["isError"]


def test_a_disputed_charge_cannot_be_refunded(v1):
    paid = v1.payment_intents.create(PAY | {"payment_method": "pm_card_createDispute"})
    assert v1.disputes.list({"payment_intent": paid.id}).data[0].amount == 2000
    assert refusal(v1.refunds.create, {"payment_intent": paid.id})[1] == "charge_disputed"
