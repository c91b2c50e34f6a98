"""Whatever is redacted, an agent that passes values on replays its own recording, and only that."""

import json
from contextlib import nullcontext
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrytrap.model.http import json_response
from retrytrap.model.recording import Outcome
from retrytrap.redact import Redactor, RedactSettings
from retrytrap.redact.placeholders import hashed
from tests.redact.messages import CARD, CORE, IBAN, KEY, REFERENCE, SLUG, another_machine, b64, redacted
from tests.support.recordings import get, ok, post, replayer_of, told, why

HOST = "shop.test"
SETTINGS = RedactSettings(fields=("email",))
MASK = "XXXXXXXXXXXX9017"

NAMES = "label ref id token api_key password pwd cvc card_number account_number ssn iban email has_password"
NAMES += " pin pass user_key"
VALUES = [CARD, "4242 4242 4242 4242", REFERENCE, int(REFERENCE), IBAN, KEY, CORE, SLUG, "npm_" + CORE]
VALUES += ["000123456789", 123456789, "123-45-6789", "6789", "987", 987, 1, 0.2345678, "hunter", "hunter22"]
VALUES += ["/home/app1", "zoe@example.com", "ab?c/d=9+é", "correct horse battery"]
WAYS = {
    "path": lambda name, value: get(f"/things/{quote(str(value), safe='')}/parts", HOST),
    "query": lambda name, value: get(f"/things?{urlencode({name: value})}", HOST),
    "form": lambda name, value: post("/things", urlencode({name: value, "amount": 5}), host=HOST),
    "json": lambda name, value: post("/things", {"thing": {name: value}}, host=HOST),
    "sentence": lambda name, value: post("/things", {"text": f"It is {value}, I think."}, host=HOST),
    "pair": lambda name, value: post("/things", {"name": name, "value": value}, host=HOST),
    "xml": lambda name, value: post("/things", f"<{name}>{value}</{name}>", host=HOST, kind="text/xml"),
    "json in json": lambda name, value: post("/things", {"text": json.dumps({name: value})}, host=HOST),
}
names = st.sampled_from(NAMES.split())
uses = st.tuples(st.sampled_from(sorted(WAYS)), names, st.booleans())


@settings(max_examples=600)
@given(
    names,
    st.sampled_from(VALUES),
    st.lists(uses, max_size=1),
    st.lists(uses, min_size=1, max_size=3),
    st.booleans(),
)
def test_an_agent_that_passes_values_on_replays(name, value, before, after, elsewhere):
    def agent(send):
        """It holds the value itself, and is told it too."""
        for way, under, _ in before:
            send(WAYS[way](under, value))
        heard = send(get("/source", HOST))[name]
        for way, under, is_held in after:
            send(WAYS[way](under, value if is_held else heard))

    steps, recorder = [], Redactor(SETTINGS)

    def record(request):
        document = {name: value} if request.path == "/source" else {"id": len(steps)}
        request = recorder.request(request)
        steps.append(
            (request, recorder.outcome(Outcome(answer=json_response(200, document), delivered=True)))
        )
        return document

    agent(record)
    played, replayer = replayer_of(*steps), Redactor(SETTINGS)

    def replay(request):
        outcome = played.play(replayer.request(request)).outcome
        assert not outcome.problem
        return outcome.seen.json()

    with another_machine() if elsewhere else nullcontext():
        agent(replay)
    assert not played.unused()


def pay(body, path="/pay", key=""):
    return post(path, body, key, host=HOST)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pay({"to": REFERENCE}), pay({"to": MASK})),
        (pay({"to": "4000 1234 5678 9017"}), pay({"to": MASK})),
        (pay({REFERENCE: 1}), pay({MASK: 1})),
        (pay("a=1", f"/orders/{REFERENCE}"), pay("a=1", f"/orders/{MASK}")),
        (pay({"text": f"{CORE}s and {MASK}"}), pay({"text": f"{hashed(CORE)}s and {REFERENCE}"})),
        (pay({"url": "/?t=a%2Fb"}), pay({"url": f"/?t={hashed('a/b')}"})),
    ],
)
def test_a_value_matches_its_placeholder_on_either_side(one, other):
    assert told(replayer_of((one, ok({"id": 1}))), other, other) == [1, "miss"]
    assert told(replayer_of((other, ok({"id": 1}))), one, one) == [1, "miss"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pay({"to": REFERENCE, "amount": 1}), pay({"to": MASK, "amount": 2})),
        (pay({"to": REFERENCE}), pay({"to": MASK, "more": 1})),
        (pay({"to": REFERENCE}), pay({"to": MASK}, "/other")),
        (pay({"to": CARD}), pay({"to": MASK})),
        (pay({"to": REFERENCE[1:]}), pay({"to": MASK})),
        (pay({"to": "XXXXXXXXXXXX9018"}), pay({"to": MASK})),
        (pay({"to": "alice"}), pay({"to": hashed("bob")})),
        (pay({"to": hashed("alice")}), pay({"to": hashed("bob")})),
        (pay({"to": "alice"}), pay({"to": "REDACTED"})),
        (pay({"charge": "ch_12345678"}), pay({"charge": "REDACTED"})),
        (pay({"amount": 7500}), pay({"amount": 0})),
        (pay({"limit": 12345678}), pay({"limit": 0})),
        (pay("amount=750"), pay("amount=XXX")),
        (pay("amount=10007500"), pay("amount=XXXX7500")),
        (pay({"text": f"pay {REFERENCE} $5"}), pay({"text": f"pay {MASK} $6"})),
        (pay({"text": "pwd=/home/app and pay 5"}), pay({"text": "pwd=REDACTED"})),
        (pay("a=1", "/orders/abcd1234/refund"), pay("a=1", "/orders/REDACTED")),
        (
            pay("a=1", f"/services/T000/B001/{hashed(CORE)}"),
            pay("a=1", f"/services/T000/B002/{hashed(CORE)}"),
        ),
        (pay("a=1", f"/hooks/catch/1/{hashed('a')}"), pay("a=1", f"/hooks/catch/1/{hashed('b')}")),
    ],
)
def test_nothing_else_matches(one, other):
    assert (
        told(replayer_of((one, ok({"id": 1}))), other)
        == told(replayer_of((other, ok({"id": 1}))), one)
        == ["miss"]
    )


@pytest.mark.parametrize(
    ("stored_then", "sent"),
    [
        (pay({"file": b64('{"db_pass": "hunter", "n": 1}')}),) * 2,
        (
            pay({"password": "REDACTED", "log": "\x1b[1mhunter22\x1b[0m"}),
            pay({"password": "hunter22", "log": "\x1b[1mhunter22\x1b[0m"}),
        ),
        tuple(
            post("/", b"\0\xff%s\1" % card, kind="image/png")
            for card in (b"X" * 12 + b"4242", b"4242 " * 3 + b"4242")
        ),
    ],
)
def test_what_the_first_release_stored_otherwise_still_matches(stored_then, sent):
    assert redacted(sent) != stored_then
    assert told(replayer_of((stored_then, ok({"id": 1}))), redacted(sent)) == [1]


def test_a_password_that_the_first_release_kept_is_followed_into_a_path():
    requests, redactor = [pay({"db_pass": "hunter22"}), pay("a=1", "/logins/hunter22")], Redactor()
    played = replayer_of(*((request, ok({"id": n})) for n, request in enumerate(requests)))
    assert told(played, *map(redactor.request, requests)) == [0, 1]


def test_a_hooks_token_is_a_credential():
    recorded, now = (redacted(pay("a=1", f"/bot123456:{secret}/send")) for secret in (CORE, CORE[::-1]))
    assert told(replayer_of((recorded, ok({"id": 1}))), now) == [1]


def test_numbers_with_one_mask_are_played_in_order_and_a_retry_stays_with_its_own():
    played = replayer_of(*((post("/pay", {"to": f"{n}00000009017"}, str(n)), ok({"id": n})) for n in (1, 2)))
    first, second = (post("/pay", {"to": "XXXXXXXX9017"}, key) for key in "ab")
    assert told(played, first, first, second, first) == [1, 1, 2, 1]


def test_requests_may_come_in_another_order():
    played = replayer_of(*((pay({"to": f"12345678{n:04}"}), ok({"id": n})) for n in range(100)))
    order = [n * 37 % 100 for n in range(100)]
    assert told(played, *(pay({"to": f"XXXXXXXX{n:04}"}) for n in order)) == order


def test_a_miss_says_when_a_redacted_value_is_involved():
    played = replayer_of((pay({"to": REFERENCE[:8], "n": 1, "card": MASK}, f"/{REFERENCE[:8]}"), ok({})))
    said = "A redacted value is involved"
    assert said in why(played, pay({"to": MASK[:8], "n": 2, "card": MASK}, f"/{REFERENCE[:8]}"))
    assert said in why(played, pay({}, f"/{MASK}"))
    assert said not in why(played, pay({"to": REFERENCE[:8], "n": 2, "card": MASK}, f"/{REFERENCE[:8]}"))
