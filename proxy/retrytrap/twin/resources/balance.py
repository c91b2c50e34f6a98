"""The ledger: balance transactions, and their running sums."""

from collections import Counter

from retrytrap.model.money import decimals
from retrytrap.twin.amounts import share
from retrytrap.twin.errors import ApiError
from retrytrap.twin.periods import DAY
from retrytrap.twin.routing import route
from retrytrap.twin.world import PLATFORM, Obj, Transaction

_FEES = {"stripe_fee": "Stripe processing fees", "application_fee": "Application fee"}
# Units to the dollar. Fixed, and only roughly true; any other currency counts as 1.
_RATES = {"aud": 1.5, "cad": 1.35, "chf": 0.9, "eur": 0.92, "gbp": 0.8, "jpy": 150, "mxn": 18, "sgd": 1.35}


def processing_fee(amount: int) -> int:
    return min(share(amount, 29, 1000) + 30, amount)


def availability(now: int) -> int:
    """When a payment's funds stop being pending: at the first midnight after two days."""
    return -(-now // DAY) * DAY + 2 * DAY


def _sums(tx: Transaction) -> dict[str, dict[str, int]]:
    """The account's net amounts, by currency and by the time from which they are available."""
    id = f"bal_{tx.account}"
    sums: dict[str, dict[str, int]] = (
        tx.find("balance", id) or tx.new("balance", id=id, _sums={}, _unlisted=True)
    )["_sums"]
    return sums


def post(
    tx: Transaction,
    source: Obj,
    kind: str,
    amount: int,
    *,
    available_on: int = 0,
    stripe_fee: int = 0,
    application_fee: int = 0,
) -> str:
    """Adds a transaction to the source's account, and returns its id."""
    currency, rate = _settlement(tx, source)
    fees = {"stripe_fee": round(stripe_fee * rate), "application_fee": round(application_fee * rate)}
    amount, fee = round(amount * rate), sum(fees.values())
    with tx.acting_as(source["_account"]):
        # One sum for each day, so that a read does not slow down as transactions pile up.
        sums, day = _sums(tx).setdefault(currency, {}), str(available_on if available_on > tx.now else 0)
        sums[day] = sums.get(day, 0) + amount - fee
        transaction = tx.new(
            "balance_transaction",
            amount=amount,
            available_on=available_on or tx.now,
            balance_type="payments",
            currency=currency,
            description=source.get("description"),
            exchange_rate=None if currency == source["currency"] else rate,
            fee=fee,
            fee_details=[
                {"amount": part, "currency": currency, "description": _FEES[name], "type": name}
                for name, part in fees.items()
                if part
            ],
            net=amount - fee,
            reporting_category=kind,
            source=source["id"],
            type=kind,
        )
    return str(transaction["id"])


def _settlement(tx: Transaction, source: Obj) -> tuple[str, float]:
    """The platform keeps a balance in every currency. A connected account converts to its own."""
    given = source["currency"]
    own = given if source["_account"] == PLATFORM else tx.linked(source["_account"])["default_currency"]
    if own == given or source["object"] == "payout":
        return given, 1
    return own, _RATES.get(own, 1) / _RATES.get(given, 1) * 10 ** (decimals(own) - decimals(given))


def totals(tx: Transaction) -> tuple[Counter[str], Counter[str]]:
    """What is available, and what is pending, by currency."""
    available, pending = Counter[str](), Counter[str]()
    for currency, sums in _sums(tx).items():
        for day, amount in sums.items():
            (available if int(day) <= tx.now else pending)[currency] += amount
    return available, pending


def require_funds(tx: Transaction, amount: int, currency: str) -> None:
    if totals(tx)[0][currency] < amount:
        message = "You have insufficient funds in your Stripe account for this transfer."
        raise ApiError(message, code="balance_insufficient")


@route("GET /v1/balance")
def balance(tx: Transaction) -> Obj:
    available, pending = totals(tx)
    currencies = dict.fromkeys([tx.linked(tx.account)["default_currency"], *available, *pending])

    def funds(amounts: Counter[str]) -> list[Obj]:
        return [
            {"amount": amounts[c], "currency": c, "source_types": {"card": amounts[c]}} for c in currencies
        ]

    return {"object": "balance", "available": funds(available), "pending": funds(pending)}
