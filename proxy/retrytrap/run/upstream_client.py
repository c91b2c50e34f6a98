"""Our own requests to an upstream that is not the twin: to seed it, and to read its final state."""

import re
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from retrytrap.agent.environment import DUMMY_KEY, KEY_VARIABLES
from retrytrap.formats.forms import FORM_TYPE, Params, encode_form
from retrytrap.formats.json import dig, id_of
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, Response
from retrytrap.pipeline.interfaces import Unreachable
from retrytrap.providers.stripe import STRIPE_API_HOST
from retrytrap.redact import stripe_mode
from retrytrap.twin.kinds import KINDS
from retrytrap.twin.params import omit
from retrytrap.twin.seed import SeedStep, steps

Fetch = Callable[[Request], Awaitable[Response]]

# Unless one is named, Stripe takes the account's own, and later versions refuse some of what a seed sends.
VERSION = ("Stripe-Version", "2025-02-24.acacia")
FORM = ("Content-Type", FORM_TYPE)


def stripe_key(env: Mapping[str, str], upstream: str, purpose: str, *, test_only: bool) -> str:
    """The key in the environment. A stand-in needs none."""
    key = next(filter(None, (env.get(name, "").strip() for name in KEY_VARIABLES)), "")
    if not key and upstream == "live":
        raise InputError(f"{purpose} needs a key for Stripe. Set STRIPE_API_KEY.")
    if key and test_only and stripe_mode(key) != "test":
        raise InputError(
            f"{purpose} makes real objects, and the key in the environment is live, or not known to be a"
            " test key. Nothing was sent. Set STRIPE_API_KEY to a test key (sk_test_ or rk_test_)."
        )
    return key or DUMMY_KEY


@dataclass
class UpstreamClient:
    fetch: Fetch
    key: str
    is_live: bool = False
    substitutes: list[str] = field(default_factory=list)  # the seed's charges that have no PaymentIntent

    async def send(self, request: Request) -> Response:
        headers = [("Authorization", f"Bearer {self.key}"), *request.headers]
        try:
            return await self.fetch(replace(request, headers=headers))
        except Unreachable as error:
            raise InputError(f"{error} Check the upstream's address.") from None

    async def post(self, path: str, params: Params, key: str = "") -> Response:
        headers = [FORM, VERSION, ("Idempotency-Key", key)] if key else [FORM, VERSION]
        body = encode_form(params).encode()
        return await self.send(
            Request(method="POST", host=STRIPE_API_HOST, path=path, headers=headers, body=body)
        )

    async def get(self, path: str, query: str = "") -> Response:
        request = Request(method="GET", host=STRIPE_API_HOST, path=path, query=query, headers=[VERSION])
        return await self.send(request)

    async def find(self, id: str) -> Response | None:
        """The object with this id, if its prefix tells where it is."""
        longest_first = sorted(KINDS.values(), key=lambda kind: -len(kind.prefix))
        paths = (kind.path for kind in longest_first if id.startswith(f"{kind.prefix}_"))
        path = next((path for path in paths if path.count("{") == 1), None)
        answer = await self.get(path.partition("{")[0] + quote(id, "")) if path else None
        return answer if answer and answer.status == 200 else None

    async def seed(self, tables: Mapping[str, Any]) -> dict[str, str]:
        """Makes the seed through the API. Returns the real id for each of the seed's."""
        ids: dict[str, str] = {}
        for step in steps(tables):
            answer = await self._send_step(step, ids)
            made = answer.json() if answer.status == 200 else dig(answer.json(), "error.payment_intent")
            if not isinstance(made, dict) or (answer.status != 200 and not step.declines):
                reason = dig(answer.json(), "error.message") or "no reason given"
                place = ".".join(map(str, ("seed", *step.place)))
                raise InputError(
                    f"{place}: the upstream answered {answer.status} to POST {step.path} ({reason})."
                    " Change the seed, or use --upstream twin."
                )
            ids |= {name: real for kind, name in step.ids.items() if (real := _id_for(kind, made))}
        return ids

    async def _send_step(self, step: SeedStep, ids: Mapping[str, str]) -> Response:
        def real(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: real(item) for name, item in value.items()}
            if isinstance(value, list):
                return [real(item) for item in value]
            return (
                re.sub(r"[\w-]+", lambda word: ids.get(word[0], word[0]), value)
                if isinstance(value, str)
                else value
            )

        params = real(step.params)
        answer = await self.post(real(step.path), params, uuid.uuid4().hex)
        is_plain_payment = params.get("confirm") and params.get("payment_method") == "pm_card_visa"
        may_be_older = not self.is_live and step.ids.keys() == {"charge"} and "customer" not in params
        if answer.status in (400, 404, 501) and is_plain_payment and may_be_older:
            # Some stand-ins know only the older way to pay.
            kept = omit(params, "capture_method confirm payment_method payment_method_types")
            held = {"capture": False} if params["capture_method"] == "manual" else {}
            older = await self.post("/v1/charges", kept | held | {"source": "tok_visa"}, uuid.uuid4().hex)
            if older.status == 200:
                reason = dig(answer.json(), "error.message") or f"HTTP {answer.status}"
                self.substitutes.append(f"{step.ids['charge']} ({reason})")
                return older
        return answer


def _id_for(kind: str, made: dict[str, Any]) -> str | None:
    if kind == "charge" and made.get("object") != "charge":
        return id_of(made.get("latest_charge") or dig(made, "charges.data.0"))
    return id_of(made)
