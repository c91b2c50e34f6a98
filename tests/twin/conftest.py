import itertools
import json

import pytest

from retrytrap.model.http import Request
from retrytrap.twin import Twin
from tests.twin.support import CATALOG, NOW, Subscriber, client


@pytest.fixture
def twin():
    seed = CATALOG | {
        "customers": [{"id": "cus_1", "email": "a@example.com"}],
        "charges": [{"id": "ch_1", "payment_intent": "pi_1", "amount": 20000}],
        "accounts": [{"id": "acct_1"}],
    }
    return Twin(seed, clock=lambda: NOW)


@pytest.fixture
def v1(twin):
    return client(twin)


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


@pytest.fixture
def ada(v1):
    return Subscriber(v1)
