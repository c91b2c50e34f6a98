"""Amounts are integers in a currency's smallest unit, as Stripe's API counts it."""

from collections.abc import Mapping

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
