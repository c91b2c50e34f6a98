"""Settles unknown outcomes by listing what exists. It only ever reads."""

import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import quote, urlencode

from retrytrap.audit.attempts import Attempt, Named
from retrytrap.audit.write_index import Book
from retrytrap.formats.json import dig, id_of
from retrytrap.model.findings import Question
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Header, Outcome, Recording
from retrytrap.providers.requests import STRIPE
from retrytrap.providers.stripe.hosts import STRIPE_API_HOST
from retrytrap.providers.stripe.objects import SHAPES

RECONCILE = "reconcile"
MOST_PAGES = 100


def question(attempt: Attempt, book: Book) -> Question | None:
    shape = next((shape for shape in SHAPES.values() if shape.operation == book.kind.name), None)
    if shape is None or book.api != STRIPE or book.kind.nature != "money":
        return None
    path, field = shape.collection, "".join(shape.targets[:1])
    if book.kind.name == "payment" and attempt.guard:
        return Question(book.world, book.account, f"/v1/payment_intents/{quote(attempt.guard, '')}", "")
    if book.kind.name == "refund":
        if attempt.target and attempt.target.startswith("in_"):
            return None
        field = "payment_intent" if (attempt.target or "").startswith("pi_") else "charge"
    elif book.kind.name == "payment" and attempt.named != Named.CUSTOMER:
        field = ""
    if "*" in path:
        path, field = path.replace("*", quote(attempt.target or "", "")), ""
    filters = {field: attempt.target} if field and attempt.target else {}
    return Question(book.world, book.account, path, urlencode(filters | {"limit": "100"}))


async def ask(
    questions: Sequence[Question], fetch: Callable[[Request], Awaitable[Response]]
) -> list[Recording]:
    """The answers, as recordings to audit beside the others. `fetch` adds the credential."""
    worlds: defaultdict[str, list[Exchange]] = defaultdict(list)
    for asked in questions:
        exchanges, query = worlds[asked.world], asked.query
        headers = [("Stripe-Account", asked.account)] if asked.account else []
        for _ in range(MOST_PAGES):
            request = Request(
                method="GET", host=STRIPE_API_HOST, path=asked.path, query=query, headers=headers
            )
            started, answer = time.time(), await fetch(request)
            outcome = Outcome(answer=answer)  # not delivered: it tells us, and told the agent nothing
            exchanges.append(
                Exchange(seq=len(exchanges) + 1, started=started, request=request, outcome=outcome)
            )
            page = answer.json()
            rows = dig(page, "data")
            if not (dig(page, "has_more") and isinstance(rows, list) and rows):
                break
            query = f"{asked.query}&starting_after={quote(id_of(rows[-1]) or '', '')}"
    return [
        Recording(
            path="--reconcile",
            header=Header(id=uuid.uuid4().hex, world=world, upstream=RECONCILE),
            exchanges=found,
        )
        for world, found in worlds.items()
    ]
