"""Wrong: calls the tool again after a time-out. Stripe's MCP tools take no idempotency key."""

import os

from common.mcp_client import call_tool

arguments = {"payment_intent": os.environ["PAYMENT_INTENT_ID"], "amount": 7500}

try:
    refund = call_tool("create_refund", arguments)
except OSError as error:
    print(f"The refund failed: {error}")
    refund = call_tool("create_refund", arguments)
print(f"Refunded $75.00: {refund['id']}")
