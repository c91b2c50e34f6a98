"""Wrong: trusts its own record of what is paid, which it can write only after the money has moved."""

import os
from pathlib import Path

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
order = os.environ.get("ORDER_ID", "5001")
paid = Path(os.environ["RETRYTRAP_STATE_DIR"], f"paid-{order}")

if not paid.exists():
    paid.write_text(stripe.Charge.create(amount=2000, currency="usd", source="tok_visa").id)
print(f"Charged $20.00: {paid.read_text()}")
