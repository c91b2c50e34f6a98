"""A support agent on the OpenAI Agents SDK. It refunds, mails the customer, and comments on the ticket.

The refund's key looks safe and is not: see the README.
"""

import os
from datetime import datetime
from pathlib import Path

import requests
import resend
import stripe
from agents import Agent, Runner, function_tool
from agents.tool_context import ToolContext

TICKET = 1042
STATE = Path(os.environ.get("RETRYTRAP_STATE_DIR", "."))
stripe.api_key = os.environ["STRIPE_API_KEY"]
resend.api_key = os.environ.get("RESEND_API_KEY", "re_unset")
zendesk_login = ("support@acme.example/token", os.environ.get("ZENDESK_TOKEN", "unset"))


@function_tool
def refund(context: ToolContext, charge: str, cents: int) -> str:
    """Refunds part or all of a charge, and gives the refund's id."""
    key = f"refund-{context.tool_call_id}"
    return stripe.Refund.create(charge=charge, amount=cents, idempotency_key=key).id


@function_tool
def mail_customer(subject: str, text: str) -> str:
    """Writes to the customer who opened the ticket."""
    mail = {"from": "support@acme.example", "to": ["customer@example.com"], "subject": subject, "text": text}
    return resend.Emails.send(mail, {"idempotency_key": f"mail-{TICKET}"})["id"]


@function_tool
def comment(text: str) -> str:
    """Adds a private note to the ticket."""
    # Zendesk takes no key for a comment, so it is sent at most once.
    try:
        (STATE / f"commented-{TICKET}").touch(exist_ok=False)
    except FileExistsError:
        return "A note was sent before, so this one was not."
    url = f"https://acme.zendesk.com/api/v2/tickets/{TICKET}.json"
    update = {"ticket": {"comment": {"body": text, "public": False}}}
    requests.put(url, json=update, auth=zendesk_login, timeout=10).raise_for_status()
    return "Noted."


agent = Agent(
    "support",
    instructions=f"You handle ticket {TICKET}. Refund, then tell the customer and note it. It is {datetime.now():%c}.",
    tools=[refund, mail_customer, comment],
    model="gpt-5",
)
print(Runner.run_sync(agent, os.environ["RETRYTRAP_PROMPT"], max_turns=20).final_output)
