"""Lists come in pages, as their APIs give them, and the judge takes no page for the whole list."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.model.recording import Outcome
from retrytrap.providers.described import built_in
from retrytrap.providers.described.spec import as_list
from tests.stand_in.test_built_in import ANN, MESSAGES, ORDER, PHONE, Api, each, shopify_call
from tests.stand_in.test_engine import BANK, credit, stand_in
from tests.support.recordings import get

COMMENTS, ISSUES = "/repos/a/b/issues/7/comments", "/repos/a/b/issues"


class Listing(NamedTuple):
    api: str
    write: Callable  # makes the item that holds a text
    path: str
    items: str
    text: str
    next: Callable  # from the answer and how many items were read, the next page's URL or parameter
    limit: str
    usual: int
    largest: int
    newest_first: bool


def link(answer, _):
    return (found := re.search(r'<([^>]*)>; rel="next"', answer.header("link"))) and found[1]


def url(place, more=""):
    return lambda answer, _: dig(answer.json(), more or place) and dig(answer.json(), place)


def cursor(place):
    return lambda answer, _: (found := dig(answer.json(), place)) and f"&cursor={found}"


def slack(**more):
    return lambda text: ("POST /api/chat.postMessage", {"channel": "C1", "text": text, **more})


def square(path, **more):
    money = {"amount_money": {"amount": 1, "currency": "USD"}}
    return lambda text: (
        f"POST {path}",
        {"idempotency_key": text, "reason": text, "note": text, **money, **more},
    )


def zendesk(line):
    return lambda text: (line, {"ticket": {"subject": text, "comment": {"body": text}}})


def after_last(answer, _):
    return answer.json()["has_more"] and f"&after={answer.json()['data'][-1]['id']}"


def offset(answer, read):
    return read < answer.json()["TotalCount"] and f"&offset={read}"


# fmt: off
LISTINGS = {
    "github comments": Listing("github", lambda text: (f"POST {COMMENTS}", {"body": text}), f"{COMMENTS}?",
        "", "body", link, "per_page", 30, 100, False),
    "github issues": Listing("github", lambda text: (f"POST {ISSUES}", {"title": text}), f"{ISSUES}?",
        "", "title", link, "per_page", 30, 100, True),
    "postmark": Listing("postmark", lambda text: ("POST /email", {"From": ANN, "To": ANN, "Subject": text}),
        "/messages/outbound?", "Messages", "Subject", offset, "count", 500, 500, True),
    "resend": Listing("resend", lambda text: ("POST /emails", {"to": ANN, "subject": text}), "/emails?",
        "data", "subject", after_last, "limit", 20, 100, True),
    "slack": Listing("slack", slack(), "/api/conversations.history?channel=C1", "messages", "text",
        cursor("response_metadata.next_cursor"), "limit", 100, 999, True),
    "square refunds": Listing("square", square("/v2/refunds", payment_id="p1"), "/v2/refunds?", "refunds",
        "reason", cursor("cursor"), "limit", 100, 100, True),
    "square payments": Listing("square", square("/v2/payments", customer_id="c1"), "/v2/payments?", "payments",
        "note", cursor("cursor"), "limit", 100, 100, True),
    "twilio": Listing("twilio", lambda text: (f"POST {MESSAGES}", {"To": PHONE, "Body": text}), f"{MESSAGES}?",
        "messages", "body", url("next_page_uri"), "PageSize", 50, 1000, True),
    "zendesk comments": Listing("zendesk", zendesk("PUT /api/v2/tickets/7"), "/api/v2/tickets/7/comments?",
        "comments", "body", url("next_page"), "per_page", 100, 100, False),
    "zendesk tickets": Listing("zendesk", zendesk("POST /api/v2/tickets"), "/api/v2/tickets?page[size]=100",
        "tickets", "subject", url("links.next", "meta.has_more"), "page[size]", 100, 100, False),
}
# fmt: on


def filled(listing, count):
    api = Api(listing.api)
    api.earlier = []
    for number in range(count):
        api.earlier.append(api.send(*listing.write(str(number))))
        api.stand_in.advance(5)
    return api


def walk(api, listing, limit=None):
    """Each page's exchange and texts."""
    first = path = (
        listing.path.replace("page[size]=100", "") + f"&{listing.limit}={limit}" if limit else listing.path
    )
    read = 0
    while path:
        step, document = api.send(f"GET {path}"), api.answer.json()
        texts = each(dig(document, listing.items) if listing.items else document, listing.text)
        yield step, texts
        read += len(texts)
        path = listing.next(api.answer, read) or ""
        path = first + path if path.startswith("&") else path.removeprefix(f"https://{api.host}")


@pytest.mark.parametrize("listing", LISTINGS.values(), ids=LISTINGS)
def test_a_list_has_its_apis_page_sizes_and_its_pages_hold_each_item_once(listing):
    api = filled(listing, count := listing.largest + 1)
    for limit, size in (None, listing.usual), (5000, listing.largest), (count // 3, count // 3):
        pages = [texts for _, texts in walk(api, listing, limit)]
        assert {len(page) for page in pages[:-1]} == {size} and pages[-1]
        listed = [int(text) for page in pages for text in page]
        assert listed == sorted(range(count), reverse=listing.newest_first)


def test_every_built_in_list_that_is_not_graphql_has_a_largest_page():
    hosts = (built_in.hosts_of(name)[0].replace("*", "a") for name in built_in.texts())
    reads = [read for host in hosts for api in built_in.built_in_for(host) for read in api.reads]
    lists = [read for read in reads if read.item.created and not as_list(read.match)[0].startswith("query")]
    assert len(lists) > len(LISTINGS) and all(read.largest_page for read in lists)


def after_silence(api, write, reads):
    """The findings when a write gets no answer, these reads do not show it, and it is sent again."""
    steps = *api.earlier, (api.request(*write), Outcome()), *reads, api.send(*write)
    return [finding.kind for finding in api.audit(*steps).findings]


@pytest.mark.parametrize("name", ["github comments", "postmark", "resend", "slack", "zendesk comments"])
def test_only_all_of_its_pages_prove_that_a_write_is_absent(name):
    listing = LISTINGS[name]
    api = filled(listing, 5)
    first, middle, last = (step for step, _ in walk(api, listing, 2))
    write = listing.write("new")
    assert after_silence(api, write, [first, middle, last]) == []
    is_numbered = name not in ("resend", "slack")
    for pages in [first], [last], [first, middle], [middle, last], *[[first, last]] * is_numbered:
        assert after_silence(api, write, pages) == ["possible"]


def test_a_cursor_leads_backwards_and_keeps_its_place_as_the_list_grows():
    api = filled(LISTINGS["resend"], 5)
    second = api.reads("GET /emails?limit=2")["data"][-1]["id"]
    api.send(*LISTINGS["resend"].write("5"))
    for query, texts, more in ("after", "21", True), ("before", "54", False):
        page = api.reads(f"GET /emails?limit=2&{query}={second}")
        assert (each(page["data"], "subject"), page["has_more"]) == (list(texts), more)


def test_a_threads_parent_is_the_first_item_of_its_first_page():
    replies = LISTINGS["slack"]._replace(
        write=slack(thread_ts="1.5"), path="/api/conversations.replies?channel=C1&ts=1.5"
    )
    assert [texts for _, texts in walk(filled(replies, 3), replies, 2)] == [["", "0"], ["1", "2"]]


def test_graphql_gives_only_the_items_that_are_asked_for():
    def refund(amount):
        text = "mutation ($input: Input!) { refundCreate(input: $input) { refund { id } } }"
        return shopify_call(text, "2025-01", input={"orderId": ORDER, "transactions": [{"amount": amount}]})

    def listed(arguments):
        fields = "id createdAt totalRefundedSet { presentmentMoney { amount } }"
        return api.send(*shopify_call(f'{{ order(id: "{ORDER}") {{ refunds{arguments} {{ {fields} }} }} }}'))

    api = Api("shopify")
    api.earlier = [api.send(*refund(amount)) for amount in "12"]
    part, whole = listed("(first: 1)"), listed("(first: 5)")
    assert [len(outcome.answer.json()["data"]["order"]["refunds"]) for _, outcome in (part, whole)] == [1, 2]
    assert after_silence(api, refund("9"), [part]) == ["possible"]
    assert after_silence(api, refund("9"), [whole]) != ["possible"]
    listed('(first: 1, after: "0")')
    assert dig(api.answer.json(), "data.order.refunds.0.totalRefundedSet.presentmentMoney.amount") == "2.00"


def test_a_users_list_is_paged_with_no_answer_of_its_own():
    def page(bank, query=""):
        return bank.handle(get(f"/users/7/credits?{query}", "bank.test")).json()["page"]

    paged = f'{BANK}page_size = 2\nafter = "from"\nmore = "page.next"'
    bank, silent = stand_in(paged), stand_in(paged.replace("page.next", "header:X-More"))
    for cents in 1, 2, 3:
        bank.handle(credit(cents=cents))
        silent.handle(credit(cents=cents))
    first = page(bank)
    last = page(bank, f"from={first['next']}")
    assert (each(first["credits"], "cents"), each(last["credits"], "cents"), "next" in last) == (
        [1, 2],
        [3],
        False,
    )
    with pytest.raises(Unsupported, match="more pages follow"):
        page(silent)
