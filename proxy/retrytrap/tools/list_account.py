"""`audit --account`: lists an account's objects through Stripe's SDK, on a transport that can only send GETs."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import stripe

from retrytrap.account.documents import BIRTHS, Documents
from retrytrap.formats.json import dig, id_of, objects_of, parsed
from retrytrap.model.account import AccountHistory, Gap
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, Response
from retrytrap.net.forwarder import Forwarder
from retrytrap.pipeline.interfaces import Unreachable
from retrytrap.providers.stripe import STRIPE_API_HOST
from retrytrap.redact import Redactor, stripe_mode
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.run.upstream_client import VERSION, stripe_key
from retrytrap.tools.reconcile import RateLimited, retry_if_rate_limited

# Each list, and the permission that a restricted key needs for it.
_LISTS = {
    "refunds": "Charges and Refunds",
    "charges": "Charges and Refunds",
    "transfers": "Transfers",
    "payouts": "Payouts",
    "events": "Events",
}
_PAGE = 100
# Stripe allows 25 requests a second on each route, which the account's own traffic needs too.
_SECONDS_BETWEEN_REQUESTS = 0.125
_RETRIES = 3
# The first of two objects may be older than --since, by as long as a queue keeps trying.
_LEAD = 3 * 24 * 3600


class _OnlyReads(stripe.HTTPClient):
    name = "retrytrap"

    def __init__(self, runner: asyncio.Runner, forwarder: Forwarder) -> None:
        super().__init__()
        self._runner, self._forwarder, self._due = runner, forwarder, 0.0

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None, *body: Any, **options: Any
    ) -> tuple[str, int, Mapping[str, str]]:
        """Of what the SDK asks for, the method, the host and the body are not used."""
        _, _, path, query, _ = urlsplit(url)
        sent = list((headers or {}).items())
        request = Request(method="GET", host=STRIPE_API_HOST, path=path, query=query, headers=sent)
        try:
            answer = self._runner.run(retry_if_rate_limited(self._send, request))
        except Unreachable as error:
            raise stripe.APIConnectionError(str(error), should_retry=True) from None  # type: ignore[no-untyped-call]
        return answer.body.decode(errors="replace"), answer.status, {k.lower(): v for k, v in answer.headers}

    async def _send(self, request: Request) -> Response:
        await asyncio.sleep(self._due - time.monotonic())
        self._due = time.monotonic() + _SECONDS_BETWEEN_REQUESTS
        return await self._forwarder.fetch(request)


def list_account(
    account: AccountHistory,
    since: float,
    options: Options,
    env: Mapping[str, str],
    advance: Callable[[int, str], None],
) -> None:
    """Adds the objects of the key's account and its connected ones, and a gap for each list that was not read whole."""
    if options.upstream == "twin":
        raise InputError("--upstream: a new twin has no account to audit. Choose live, or a URL.")
    key = stripe_key(env, options.upstream, "--account", test_only=False)
    account.modes.add(stripe_mode(key) != "test")
    with asyncio.Runner() as runner:
        forwarder = runner.run(Forwarder(routes_of(options, set())).__aenter__())
        # In this version a charge still names its invoice, which tells a subscription's cycles apart.
        client = stripe.StripeClient(
            key,
            stripe_version=VERSION[1],
            max_network_retries=_RETRIES,
            http_client=_OnlyReads(runner, forwarder),
        )
        try:
            _Lister(client, account, Redactor(options.config.redact, [key]), advance).list_all(since - _LEAD)
        finally:
            runner.run(forwarder.__aexit__())


class _Lister:
    def __init__(
        self,
        client: stripe.StripeClient,
        account: AccountHistory,
        redactor: Redactor,
        advance: Callable[[int, str], None],
    ) -> None:
        self._client, self._account, self._redactor, self._advance = client, account, redactor, advance
        self._has_stopped = False

    def list_all(self, since: float) -> None:
        documents = Documents(self._account)

        def read(connected: str) -> None:
            for name, permission in _LISTS.items():
                params = {"created": {"gte": max(int(since), 0)}} | (
                    {"types": BIRTHS} if name == "events" else {}
                )
                for found in self._objects(name, permission, params, connected):
                    documents.take(found, f"/v1/{name}", connected)

        read("")
        for found in self._objects("accounts", "Connect", {}, ""):
            read(id_of(found) or "")

    def _objects(
        self, name: str, permission: str, params: Mapping[str, object], connected: str
    ) -> Iterator[dict[str, Any]]:
        if self._has_stopped:
            return
        subject, last_ids = f"{name} of {connected}" if connected else name, set()
        try:
            options = {"stripe_account": connected} if connected else {}
            page = getattr(self._client.v1, name).list({**params, "limit": _PAGE}, options)
            while True:
                body = parsed(page.last_response.body)
                found = objects_of(dig(body, "data"))
                last = id_of(found[-1]) if found else None
                if dig(body, "object") != "list" or (body.get("has_more") and (not last or last in last_ids)):
                    raise stripe.APIError("the answer is not the list's next page")
                self._advance(len(found), subject)
                yield from found
                if not body.get("has_more"):
                    return
                last_ids.add(last)
                page = page.next_page()
        except stripe.AuthenticationError:
            raise InputError(
                "--account: Stripe refused the key. Set STRIPE_API_KEY to a valid one."
            ) from None
        except stripe.PermissionError as error:
            if "only stripe connect platforms" not in str(error).lower():
                self._account.gaps.append(Gap("unlisted/permission", (subject, permission)))
        except (stripe.StripeError, RateLimited) as error:
            # To ask on would ignore the limit, or wait as long again for each list.
            self._has_stopped = isinstance(error, RateLimited | stripe.APIConnectionError)
            subject += ", or anything after that" * self._has_stopped
            self._account.gaps.append(Gap("unlisted/failed", (subject, self._redactor.text(str(error)))))
