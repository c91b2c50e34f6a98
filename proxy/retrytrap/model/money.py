"""Amounts of money, and their movements between the merchant, who holds the API key, and one other party.

An amount is an integer in its currency's smallest unit, as Stripe's API counts it.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

# ISK and UGX are absent on purpose: they have no coins, but Stripe still counts them in hundredths.
_NO_DECIMALS = "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf"
_THREE_DECIMALS = "bhd iqd jod kwd lyd omr tnd"
_DECIMALS = dict.fromkeys(_NO_DECIMALS.split(), 0) | dict.fromkeys(_THREE_DECIMALS.split(), 3)
_SYMBOLS = {"usd": "$", "eur": "€", "gbp": "£", "jpy": "¥"}


def decimals(currency: str | None) -> int:
    return _DECIMALS.get((currency or "").lower(), 2)


def format_money(amount: int, currency: str | None) -> str:
    """Such as "$75.00" or "7.500 KWD". With no currency, the bare number of smallest units."""
    if not currency:
        return str(amount)
    places = decimals(currency)
    whole, fraction = divmod(abs(amount), 10**places)
    number = f"{whole:,}.{fraction:0{places}}" if places else f"{whole:,}"
    sign = "-" if amount < 0 else ""
    symbol = _SYMBOLS.get(currency.lower())
    return f"{sign}{symbol}{number}" if symbol else f"{sign}{number} {currency.upper()}"


def format_sums(sums: Mapping[str | None, int]) -> str:
    """By currency, such as "$20.00 and ¥2,000"."""
    return " and ".join(format_money(amount, currency) for currency, amount in sums.items())


Flow = Literal["from customer", "to customer", "from seller", "to seller", "from bank", "to bank"]
Standing = Literal[
    "owed",  # billed, and collected by a later write
    "held",  # authorised, and no payment until it is captured
    "settled",
]

OPPOSITE: dict[Flow, Flow] = {
    "from customer": "to customer",
    "to customer": "from customer",
    "from seller": "to seller",
    "to seller": "from seller",
    "from bank": "to bank",
    "to bank": "from bank",
}


class Movement(Struct, frozen=True, omit_defaults=True, gc=False):
    flow: Flow
    amount: int | None = None  # never negative. None: the recording does not say
    currency: str | None = None
    standing: Standing = "settled"
    estimated: bool = False  # from prices, to which tax, credit or pending items may be added
