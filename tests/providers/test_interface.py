"""Each kind of provider answers the same questions."""

import pytest

from retrytrap.providers import DEFAULT_PROVIDER, ApiSpec, Providers
from retrytrap.providers.answers import CommitState
from retrytrap.providers.described.spec import EffectSpec
from retrytrap.replay import Replayer, ReplaySettings
from tests.support.recordings import ok, post, recording, refund, told

CREDIT = EffectSpec(operation="credit", match="POST /users/{user}/credits", target="{user}", amount="cents")
PROVIDERS = Providers([ApiSpec(host="bank.test:8443", key="ticket", effects=[CREDIT])])


def credit(ticket):
    request = post("/users/7/credits", {"cents": 500, "ticket": ticket}, host="bank.test")
    request.port = 8443
    return request


WRITES = {
    "stripe": (refund("A"), ("Stripe", "refund", "ch_test_200", 7500, "A")),
    "described": (credit("A"), ("bank.test", "credit", "7", 500, "A")),
    "plain": (
        post("/send", {"to": "x"}, "A", host="mail.test"),
        ("mail.test", "unclassified", None, None, "A"),
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_what_a_request_is(name):
    request, expected = WRITES[name]
    found = PROVIDERS.describe(request)
    assert (found.api, found.operation.name, found.target, found.amount, found.key) == expected


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize(
    ("status", "replayed", "state"),
    [
        (200, "True", CommitState.REPLAYED),
        (200, "false", CommitState.APPLIED),
        (402, "", CommitState.DECLINED),
        (429, "", CommitState.NOT_APPLIED),
        (408, "", CommitState.UNKNOWN),
        (503, "", CommitState.UNKNOWN),
    ],
)
def test_what_an_answer_means(name, status, replayed, state):
    answer = ok({}, status, [("idempotent-replayed", replayed)]).answer
    assert PROVIDERS.describe(WRITES[name][0]).provider.commit_state(answer) is state


def test_a_mock_that_the_sdk_talks_to_has_the_dialect_and_not_the_address():
    request = post(
        "/v1/refunds", "charge=ch_1", host="localhost", headers=[("X-Stripe-Client-User-Agent", "{}")]
    )
    assert PROVIDERS.describe(request).provider is DEFAULT_PROVIDER
    assert not PROVIDERS.at(request).has_test_mode


def test_a_key_parameter_may_differ_on_replay_when_the_description_names_a_port():
    replayer = Replayer(recording((credit("A"), ok({"id": "c1"}))), PROVIDERS, ReplaySettings())
    assert told(replayer, credit("B"), credit("C")) == ["c1", "miss"]
