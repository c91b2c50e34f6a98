"""Makes five things with one vendor's SDK, and reads them back two at a time with that SDK's own pager."""

import sys
import time

TEXTS = [f"Order {number} is refunded." for number in range(5)]


def github():
    from github import Auth, Github

    client = Github(auth=Auth.Token("fake"), per_page=2, seconds_between_requests=0, seconds_between_writes=0)
    issue = client.get_repo("acme/shop").get_issue(7)
    for text in TEXTS:
        issue.create_comment(text)
    assert issue.get_comments().totalCount == len(TEXTS)
    assert [each.body for each in issue.get_comments().reversed] == TEXTS[::-1]
    return [each.body for each in issue.get_comments()]


def postmark():
    from postmark.sync import ServerClient

    outbound = ServerClient("fake").outbound
    for text in TEXTS:
        outbound.send(
            {"sender": "shop@example.com", "to": "ann@example.com", "subject": text, "text_body": text}
        )
    return [each.subject for each in outbound.stream(batch_size=2)][::-1]


def resend():
    """This SDK has no pager, only the parameters."""
    import resend

    resend.api_key = "re_fake"
    for text in TEXTS:
        resend.Emails.send(
            {"from": "shop@example.com", "to": ["ann@example.com"], "subject": text, "text": text}
        )
    pages = [resend.Emails.list({"limit": 2})]
    while pages[-1]["has_more"]:
        pages.append(resend.Emails.list({"limit": 2, "after": pages[-1]["data"][-1]["id"]}))
    return [each["subject"] for page in pages for each in page["data"]][::-1]


def slack():
    from slack_sdk import WebClient

    client = WebClient("xoxb-fake")
    for text in TEXTS:
        client.chat_postMessage(channel="C1", text=text)
    pages = client.conversations_history(channel="C1", limit=2)
    return [each["text"] for page in pages for each in page["messages"]][::-1]


def square():
    from square import Square

    refunds = Square(token="fake-token").refunds
    for number, text in enumerate(TEXTS):
        money = {"amount": 100 + number, "currency": "USD"}
        refunds.refund_payment(idempotency_key=text, payment_id=f"p{number}", amount_money=money, reason=text)
    time.sleep(5.1)  # its lists lag
    return [each.reason for each in refunds.list(limit=2, sort_order="ASC")]


def twilio():
    from twilio.rest import Client

    messages = Client("AC" + "0" * 32, "fake").messages
    for text in TEXTS:
        messages.create(to="+12025550142", from_="+12025550100", body=text)
    return [each.body for each in messages.stream(to="+12025550142", page_size=2)][::-1]


def zendesk():
    from zenpy import Zenpy
    from zenpy.lib.api_objects import Comment, Ticket

    tickets = Zenpy(subdomain="acme", email="bot@example.com", token="fake").tickets
    for text in TEXTS:
        tickets.create(Ticket(subject=text, comment=Comment(body=text)))
    assert [each.subject for each in tickets(cursor_pagination=False, per_page=2)] == TEXTS
    return [each.subject for each in tickets(cursor_pagination=2)]


listed = globals()[sys.argv[1]]()
assert listed == TEXTS, listed
print("paged")
