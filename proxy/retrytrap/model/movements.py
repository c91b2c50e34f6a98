"""Money that changes hands between the merchant, who holds the API key, and one other party."""

from typing import Literal

from msgspec import Struct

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
