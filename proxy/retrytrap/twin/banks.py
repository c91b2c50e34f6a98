"""Stripe's test bank accounts, for ACH and SEPA: what becomes of a debit from each."""

import re
from typing import NamedTuple

from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError

ACH, SEPA = "us_bank_account", "sepa_debit"
CURRENCIES = {ACH: "usd", SEPA: "eur"}
ROUTING_NUMBER = "110000000"


class Account(NamedTuple):
    name: str = ""  # as in pm_usBankAccount_NAME, or pm_NAME_de
    failure: Decline | None = None
    is_disputed: bool = False
    never_settles: bool = False


def _failing(name: str, code: str, message: str) -> Account:
    return Account(name, Decline(code, None, message))


_NO_FUNDS = _failing("insufficientFunds", "insufficient_funds", "The account has insufficient funds.")
_FAILED = _failing("failed", "payment_intent_payment_attempt_failed", "The payment failed.")
_DISPUTED = Account("disputed", is_disputed=True)
# Any other account pays.
ACCOUNTS = {
    "000123456789": Account("success"),
    "000111111113": _failing("accountClosed", "account_closed", "The bank account has been closed."),
    "000111111116": _failing("noAccount", "no_account", "The bank account could not be located."),
    "000222222227": _NO_FUNDS,
    "000333333335": _failing("debitNotAuthorized", "debit_not_authorized", "The debit was not authorized."),
    "000444444440": _failing("invalidCurrency", "invalid_currency", "The account cannot take this currency."),
    "000555555559": Account("dispute", is_disputed=True),
    "000000000009": Account("processing", never_settles=True),
    "DE89370400440532013000": Account("success"),
    "DE62370400440532013001": _FAILED,
    "DE35370400440532013002": _DISPUTED,
    "DE65370400440002222227": _NO_FUNDS,
    **dict.fromkeys(("AT861904300235473202", "AT051904300235473205", "DE78370400440532013004"), _FAILED),
    **dict.fromkeys(("FR8420041010050500013M02607", "FR7920041010050500013M02600"), _FAILED),
    **dict.fromkeys(("BE68539007547034", "ES9121000418450200051332", "NL91ABNA0417164300"), _FAILED),
    "IT60X0542811101000000123456": _FAILED,
    **dict.fromkeys(("AT591904300235473203", "FR5720041010050500013M02608"), _DISPUTED),
    "AT981904300002222227": _NO_FUNDS,
}


def account_of(number: str) -> Account:
    return ACCOUNTS.get(number) or Account()


def kind_of(number: str) -> str:
    return ACH if number.isdigit() else SEPA


def predefined(id: str) -> str | None:
    """The account number of a test value such as pm_usBankAccount_success or pm_failed_de."""
    ach = re.fullmatch(r"pm_usBankAccount(?:_(\w+))?", id)
    sepa = re.fullmatch(r"pm_(?:sepaDebit_)?([a-zA-Z]+?)(?:Delayed)?_[a-z]{2}", id)
    if not (match := ach or sepa):
        return None
    wanted = (match[1] or "success", ACH if ach else SEPA)
    return next((number for number, each in ACCOUNTS.items() if (each.name, kind_of(number)) == wanted), None)


def checked_iban(text: str) -> str:
    iban = text.replace(" ", "").upper()
    is_shaped = re.fullmatch("[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}", iban)
    if not is_shaped or int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 != 1:
        raise ApiError("The IBAN you provided is invalid.", code="invalid_bank_account_iban", param="iban")
    return iban


def checked_number(text: str, param: str) -> str:
    if not text.startswith("000"):
        message = "You must use a test bank account number in test mode. Try 000123456789."
        raise ApiError(message, code="account_number_invalid", param=param)
    return text
