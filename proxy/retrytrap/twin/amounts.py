"""Stripe's rules for amounts and currencies."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from retrytrap.model.money import format_money
from retrytrap.twin.errors import ApiError, Invalid

CURRENCIES = """
    aed afn all amd ang aoa ars aud awg azn bam bbd bdt bgn bhd bif bmd bnd bob brl bsd btn bwp byn bzd cad
    cdf chf clp cny cop crc cve czk djf dkk dop dzd egp etb eur fjd fkp gbp gel ghs gip gmd gnf gtq gyd hkd
    hnl hrk htg huf idr ils inr isk jmd jod jpy kes kgs khr kmf krw kwd kyd kzt lak lbp lkr lrd lsl mad mdl
    mga mkd mmk mnt mop mro mur mvr mwk mxn myr mzn nad ngn nio nok npr nzd omr pab pen pgk php pkr pln pyg
    qar ron rsd rub rwf sar sbd scr sek sgd shp sle sll sos srd std szl thb tjs tnd top try ttd twd tzs uah
    ugx usd usdc uyu uzs vnd vuv wst xaf xcd xcg xof xpf yer zar zmw
""".split()  # noqa: SIM905
SMALLEST_CHARGE = {
    "aed": 200, "bgn": 100, "czk": 1500, "dkk": 250, "gbp": 30, "hkd": 400, "huf": 17500, "mxn": 1000,
    "myr": 200, "nok": 300, "pln": 200, "ron": 200, "sek": 300, "thb": 1000,
}  # fmt: skip
LARGEST_CHARGE = {
    "cop": 10**10 - 1,
    "huf": 10**10 - 1,
    "idr": 10**12 - 1,
    "inr": 10**9 - 1,
    "jpy": 10**10 - 1,
}


def checked_currency(text: str, param: str = "currency") -> str:
    if text.lower() not in CURRENCIES:
        raise Invalid(f"Invalid currency: {text.lower()}.", param=param)
    return text.lower()


def checked_decimal(text: str, param: str) -> Decimal:
    try:
        if abs(number := Decimal(text)) < 10**12:
            return number
    except ArithmeticError:
        pass
    raise Invalid(f"Invalid decimal: {text[:100]}", param=param)


def at_least(least: int, value: Any, param: str = "amount") -> int:
    if value < least:
        message = f"This value must be greater than or equal to {least}."
        raise Invalid(message, code="parameter_invalid_integer", param=param)
    return int(value)


def smallest_charge(currency: str) -> int:
    return SMALLEST_CHARGE.get(currency, 50)


def check_chargeable(amount: int, currency: str) -> None:
    if at_least(1, amount) < smallest_charge(currency):
        message = f"Amount must be at least {format_money(smallest_charge(currency), currency)} {currency}"
        raise ApiError(message, code="amount_too_small", param="amount")
    if amount > (largest := LARGEST_CHARGE.get(currency, 10**8 - 1)):
        message = f"Amount must be no more than {format_money(largest, currency)}"
        raise Invalid(message, code="amount_too_large", param="amount")


def share(amount: int, part: float, whole: float) -> int:
    """`part / whole` of an amount, to the nearest unit."""
    return int((2 * amount * part + whole) // (2 * whole))


def rounded(exact: Fraction | float) -> int:
    """Halves go away from zero, so that a credit mirrors its charge."""
    whole = math.floor(abs(Fraction(exact)) + Fraction(1, 2))
    return whole if exact >= 0 else -whole
