import itertools
import json
from urllib.parse import urlsplit

import pytest
import stripe

from retrytrap.model.http import Request
from retrytrap.twin import Twin


class InProcess(stripe.HTTPClient):
    """The official SDK's own encoding and errors, without a socket."""

    name = "twin"

    def __init__(self, twin):
        super().__init__()
        self._twin = twin

    def request(self, method, url, headers, post_data=None):
        parts, body = urlsplit(url), (post_data or "").encode()
        request = Request(
            method=method.upper(),
            host=parts.hostname,
            path=parts.path,
            query=parts.query,
            headers=list(headers.items()),
            body=body,
        )
        answer = self._twin.handle(request)
        return answer.body, answer.status, dict(answer.headers)


@pytest.fixture
def twin():
    seed = {
        "customers": [{"id": "cus_1", "email": "a@example.com"}],
        "charges": [{"id": "ch_1", "payment_intent": "pi_1", "amount": 20000}],
        "accounts": [{"id": "acct_1"}],
    }
    return Twin(seed, clock=lambda: 1_800_000_000)


@pytest.fixture
def v1(twin):
    return stripe.StripeClient("sk_test_1", http_client=InProcess(twin)).v1


@pytest.fixture
def tool(twin):
    ids = itertools.count()

    def use(name, **arguments):
        message = {
            "jsonrpc": "2.0",
            "id": next(ids),
            "method": "tools/call",
            "params": {"name": name, "arguments": arguments},
        }
        headers = [("Authorization", "Bearer rk_test_1")]
        request = Request(
            method="POST", host="mcp.stripe.com", path="/", headers=headers, body=json.dumps(message).encode()
        )
        return twin.handle(request).json()["result"]

    return use
