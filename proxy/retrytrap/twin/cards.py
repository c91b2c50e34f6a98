"""Stripe's test cards: what each number does, and its names as pm_card_NAME and tok_NAME."""

import re
from typing import Literal, NamedTuple

from retrytrap.twin.errors import ApiError

# When a card demands 3D Secure.
Authentication = Literal[
    "",
    "always",
    "unless saved",  # by a SetupIntent
    "on session",  # only while the customer is present
    "if asked",  # by the request
]
# What happens after a charge has succeeded.
FollowUp = Literal[
    "",
    "available",  # the funds are never pending
    "fraud warning",
    "fraudulent",  # this and the next two open a dispute
    "product_not_received",
    "inquiry",
    "refund fails",
    "refund pends",
]


class Decline(NamedTuple):
    code: str
    decline_code: str | None
    message: str = "Your card was declined."
    param: str | None = None


class Card(NamedTuple):
    names: str = ""
    funding: str = "credit"
    country: str = "US"
    decline: Decline | None = None
    saveable: bool = False  # declines only when charged, not when attached to a customer
    # Which of cvc, postal_code and line1 fail. A failed cvc or postal_code declines the card.
    fails_checks: str = ""
    authenticates: Authentication = ""
    follow_up: FollowUp = ""


def _declined(reason: str, message: str = "Your card was declined.") -> Decline:
    return Decline("card_declined", reason, message)


GENERIC = _declined("generic_decline")
NO_FUNDS = _declined("insufficient_funds", "Your card has insufficient funds.")
EXPIRED = Decline("expired_card", "expired_card", "Your card has expired.", "exp_month")
WRONG_CVC = Decline("incorrect_cvc", "incorrect_cvc", "Your card's security code is incorrect.", "cvc")
WRONG_ZIP = Decline("incorrect_zip", None, "The zip code you supplied failed validation.", "address_zip")
PROCESSING = Decline("processing_error", "processing_error", "An error occurred while processing your card.")
NEEDS_AUTHENTICATION = Decline(
    "authentication_required",
    "authentication_required",
    "Your card was declined. This transaction requires authentication.",
)

VISA = "4242424242424242"
CARDS = {
    VISA: Card("visa us threeDSecureSupported"),
    "4000056655665556": Card("visa_debit", "debit"),
    "4000051240000005": Card("visa_debit_ca_transferSuccess", "debit", "CA"),
    "5555555555554444": Card("mastercard"),
    "5200828282828210": Card("mastercard_debit", "debit"),
    "5105105105105100": Card("mastercard_prepaid", "prepaid"),
    "378282246310005": Card("amex amex_threeDSecureNotSupported"),
    "6011111111111117": Card("discover"),
    "6011000990139424": Card(),
    "6011981111111113": Card("discover_debit", "debit"),
    "3056930009020004": Card("diners"),
    "3566002020360505": Card("jcb", country="JP"),
    "6200000000000005": Card("unionpay", country="CN"),
    "6200000000000047": Card("unionpay_debit", "debit", "CN"),
    "4000002500001001": Card("visa_cartesBancaires", country="FR"),
    "5555552500001001": Card("mastercard_cartesBancaires", country="FR"),
    "4000050360000001": Card("visa_debit_eftposAuCoBranded", "debit", "AU"),
    "5555050360000080": Card("mastercard_debit_eftposAuCoBranded", "debit", "AU"),
    "4000058260000005": Card("gb_debit", "debit", "GB"),
    "5555558265554449": Card("gb_mastercard", country="GB"),
    "4000000000000002": Card("chargeDeclined", decline=GENERIC),
    "4000000000009995": Card("chargeDeclinedInsufficientFunds", decline=NO_FUNDS),
    "4000000000009987": Card("chargeDeclinedLostCard", decline=_declined("lost_card")),
    "4000000000009979": Card("chargeDeclinedStolenCard", decline=_declined("stolen_card")),
    "4000000000006975": Card(
        "chargeDeclinedVelocityLimitExceeded", decline=_declined("card_velocity_exceeded")
    ),
    "4000000000000069": Card("chargeDeclinedExpiredCard", decline=EXPIRED),
    "4000000000000127": Card("chargeDeclinedIncorrectCvc", decline=WRONG_CVC),
    "4000000000000119": Card("chargeDeclinedProcessingError", decline=PROCESSING),
    "4000000000000341": Card("chargeCustomerFail", decline=GENERIC, saveable=True),
    "4100000000000019": Card(
        "chargeDeclinedFraudulent radarBlock", decline=_declined("fraudulent"), saveable=True
    ),
    "4000000000004954": Card("riskLevelHighest", decline=_declined("fraudulent"), saveable=True),
    "4000000000009235": Card("riskLevelElevated"),
    "4000000000000101": Card("cvcCheckFail", fails_checks="cvc"),
    "4000000000000036": Card("avsZipFail", fails_checks="postal_code"),
    "4000000000000010": Card("avsFail", fails_checks="postal_code line1"),
    "4000000000000028": Card("avsLine1Fail", fails_checks="line1"),
    "4000000000000044": Card("avsUnchecked"),
    "4000002500003155": Card("authenticationRequiredOnSetup", country="FR", authenticates="unless saved"),
    "4000002760003184": Card("authenticationRequired", country="DE", authenticates="always"),
    "4000003800000446": Card("authenticationRequiredSetupForOffSession", authenticates="on session"),
    "4000008260003178": Card("authenticationRequiredChargeDeclinedInsufficientFunds", authenticates="always"),
    "4000000000003220": Card("threeDSecure2Required", country="IE", authenticates="always"),
    "4000000000003063": Card("threeDSecureRequired", authenticates="always"),
    "4000008400000027": Card(authenticates="always"),
    "4000008400001629": Card("threeDSecureRequiredChargeDeclined", authenticates="always"),
    "4000008400001280": Card("threeDSecureRequiredProcessingError", authenticates="always"),
    "4000000000003055": Card("threeDSecureOptional", authenticates="if asked"),
    "4000000000003097": Card("threeDSecureOptionalProcessingError", authenticates="if asked"),
    "4000003560000008": Card("in", country="IN"),
    "4000003560000123": Card(
        "indiaRecurringMandateSetupAndRenewalsSuccess", country="IN", authenticates="on session"
    ),
    "4000000000000077": Card("bypassPending", follow_up="available"),
    "4000003720000278": Card("bypassPendingInternational", country="IE", follow_up="available"),
    "4000000000000093": Card("domesticPricing"),
    "4000000000000259": Card("createDispute", follow_up="fraudulent"),
    "4000000000002685": Card("createDisputeProductNotReceived", follow_up="product_not_received"),
    "4000000000001976": Card("createDisputeInquiry", follow_up="inquiry"),
    "4000000404000079": Card("createMultipleDisputes", follow_up="fraudulent"),
    "4000000000005423": Card("createIssuerFraudRecord", follow_up="fraud warning"),
    "4000000000005126": Card("refundFail", follow_up="refund fails"),
    "4000000000007726": Card("pendingRefund", follow_up="refund pends"),
}

# (first digits, the brand of a PaymentMethod, the brand of a Card)
BRANDS = (
    (("4",), "visa", "Visa"),
    (("5", "2"), "mastercard", "MasterCard"),
    (("34", "37"), "amex", "American Express"),
    (("35",), "jcb", "JCB"),
    (("3",), "diners", "Diners Club"),
    (("62",), "unionpay", "UnionPay"),
    (("6",), "discover", "Discover"),
    (("",), "unknown", "Unknown"),
)


def card_of(number: str) -> Card:
    return CARDS.get(number) or Card()


def check_result(card: Card, check: str) -> str:
    """Returns "pass" or "fail" for a check such as cvc_check or address_line1_check."""
    return "fail" if check.removeprefix("address_").removesuffix("_check") in card.fails_checks else "pass"


def brand_of(number: str) -> tuple[str, str]:
    return next((brand, label) for digits, brand, label in BRANDS if number.startswith(digits))


def predefined(id: str, prefix: str) -> tuple[str, str] | None:
    """The number and country of a test value such as pm_card_visa or tok_gb."""
    if not id.startswith(prefix):
        return None
    name = id.removeprefix(prefix).removesuffix("_us_transferSuccess")
    for spelling in (name, name.removeprefix("visa_")):
        for number, card in CARDS.items():
            if spelling in card.names.split():
                return number, card.country
    return (VISA, name.upper()) if re.fullmatch("[a-z]{2}", name) else None


def checked_number(text: str) -> str:
    number = re.sub("[ -]", "", text)
    if not re.fullmatch("[0-9]{12,19}", number):
        message = "The card number is not a valid credit card number."
        code = "incorrect_number" if number.isdigit() else "invalid_number"
        raise ApiError(message, code=code, param="number", status=402)
    digits = [int(digit) for digit in reversed(number)]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    if luhn % 10:
        raise ApiError("Your card number is incorrect.", code="incorrect_number", param="number", status=402)
    return number
