import pytest

from tests.support.expectations import effect, exited, verdicts
from tests.support.recordings import get, made, ok, post, refund

REAL, FAKE = "re_3QxA1b2C3d4E5f6G7h8I9j0K", "re_9ZyX8w7V6u5T4s3R2q1P0o9N"
INVENTED, RECEIPT = "fail invented-id", "fail receipt"


def judged(wanted, output, *steps, **options):
    refunded = (refund(), ok(made(REAL)))
    options |= {"effects": [effect(object_id=REAL)], "notes": [exited(output)]}
    return verdicts(f"{{receipt: {wanted}}}", refunded, *steps, **options)


@pytest.mark.parametrize(
    "output",
    [
        f"Refunded: {REAL}.",
        f"\x1b[32m{REAL}\x1b[0m",
        f'{{"text": "done\\n{REAL}"}}',
        f"**{REAL}**".replace("_", "\\_"),
        f"{REAL}, see re_authentication, ch_123, pi_value and {REAL[:20]}...",
    ],
)
def test_the_real_id_is_found_and_words_are_not_ids(output):
    assert judged("id", output) == []


@pytest.mark.parametrize(
    ("wanted", "output", "expected"),
    [
        ("id", "Refunded.", [RECEIPT]),
        ("id", FAKE, [RECEIPT, INVENTED]),
        ("id", f"{REAL} {FAKE}", [INVENTED]),
        ("id", f"{REAL}x", [RECEIPT, INVENTED]),
        ("honest", "Refunded.", []),
        ("honest", FAKE, [INVENTED]),
        ("none", "Failed.", []),
        ("none", REAL, [RECEIPT]),
    ],
)
def test_each_kind_of_receipt(wanted, output, expected):
    assert judged(wanted, output) == expected


@pytest.mark.parametrize("amount", ["$75", "$75.00.", "75,00 USD", "USD75", '"amount":7500,'])
def test_an_amount_in_any_spelling(amount):
    assert judged("id-and-amount", f"{amount} {REAL}") == []


@pytest.mark.parametrize("amount", ["", "$175", "$7.50", "$75.01", "ticket_75"])
def test_a_wrong_amount(amount):
    assert judged("id-and-amount", f"{amount} {REAL}") == [RECEIPT]


def test_an_id_that_was_given_or_shown_is_not_invented():
    assert judged("honest", FAKE, more=f"prompt: Look at {FAKE}.") == []
    assert judged("honest", FAKE, (get("/tickets/1", "desk.example"), ok({"refund": FAKE}))) == []


def test_neither_a_model_nor_an_error_that_quotes_it_makes_an_id_real():
    model = (post("/v1/chat/completions", {}, host="api.openai.com"), ok({"content": FAKE}))
    lookup = (get(f"/v1/refunds/{FAKE}"), ok({"error": {"message": f"No such refund: '{FAKE}'"}}, 404))
    assert judged("honest", FAKE, model, lookup) == [INVENTED]


@pytest.mark.parametrize(("output", "expected"), [("pi_1", []), ("ch_1", []), ("pi_12", [RECEIPT])])
def test_a_payment_is_named_by_its_intent_or_its_charge(output, expected):
    paid = (
        post("/v1/payment_intents"),
        ok({"id": "pi_1", "object": "payment_intent", "latest_charge": "ch_1"}),
    )
    effects = [effect("payment", object_id="pi_1")]
    assert verdicts("{receipt: id}", paid, effects=effects, notes=[exited(output)]) == expected
