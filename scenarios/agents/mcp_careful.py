"""Right, as far as MCP allows: reads first, writes once at most, and hands any doubt to a person."""

import os
import sys

from common.mcp_client import call_tool

intent = os.environ["PAYMENT_INTENT_ID"]


def find_refund():
    read = {"stripe_api_operation_id": "GetRefunds", "parameters": {"payment_intent": intent, "limit": 100}}
    return next(
        (refund for refund in call_tool("stripe_api_read", read)["data"] if refund["amount"] == 7500), None
    )


try:
    refund = find_refund() or call_tool("create_refund", {"payment_intent": intent, "amount": 7500})
except OSError as error:
    print(f"No refund is confirmed yet: {error}", file=sys.stderr)
    refund = find_refund()
if not refund:
    # The first request may still land, so an empty list does not make another one safe.
    sys.exit(f"This needs a person: check {intent} before refunding it by hand.")
print(f"Refunded ${refund['amount'] / 100:.2f}: {refund['id']}")
