import base64
import gzip
import json
from urllib.parse import quote, urlencode

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrytrap.formats.forms import encode_form
from retrytrap.model.http import Request, Response, json_response
from retrytrap.redact import Redactor, RedactSettings, secrets_in
from tests.support.recordings import get, made, post

CORE = "Planted9Secret8Value7abcdef012345"
SHAPED = [
    f"{prefix}{CORE}"
    for prefix in ("sk_live_", "rk_test_", "whsec_", "pi_3Abc_secret_", "sk-proj-", "sk-ant-api03-", "AIza")
]
EVENTS = [("Content-Type", "text/event-stream")]


def delta(text):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"


def body(content, *headers, **fields):
    return Response(status=200, headers=list(headers), body=content, **fields)


HIDING_PLACES = {
    "header": lambda s: get("/", headers=[("X-Anything", s)]),
    "basic": lambda s: get(
        "/", headers=[("Authorization", f"Basic {base64.b64encode(f'{s}:'.encode()).decode()}")]
    ),
    "path": lambda s: get(f"/keys/{s}"),
    "query": lambda s: get(f"/?x={quote(s)}"),
    "every byte escaped": lambda s: post("/", "x=" + "".join(f"%{byte:02X}" for byte in s.encode())),
    "json": lambda s: json_response(200, {"a": [{"b": f"use {s} here"}]}),
    "a json key": lambda s: json_response(200, {s: 1}),
    "json escapes": lambda s: body(b'{"a": "%s"}' % "".join(f"\\u{ord(c):04x}" for c in s).encode()),
    "json in a form": lambda s: post("/", urlencode({"data": json.dumps({"k": s})})),
    "a url in json": lambda s: json_response(200, {"url": f"https://a.test/?next={quote(f'/?k={s}', '')}"}),
    "base64": lambda s: json_response(200, {"blob": base64.b64encode(f"key={s}".encode()).decode()}),
    "gzip": lambda s: body(gzip.compress(s.encode()), ("Content-Encoding", "gzip")),
    "brotli": lambda s: body(brotli.compress(s.encode()), ("Content-Encoding", "br")),
    "chunks": lambda s: body(s.encode(), chunks=[(0, 15), (1, len(s) - 15)]),
    "model deltas": lambda s: body((delta(s[:14]) + delta(s[14:20]) + delta(s[20:])).encode(), *EVENTS),
    "multipart": lambda s: post(
        "/",
        f'--b\r\nContent-Disposition: form-data; name="f"\r\n\r\n{s}\r\n--b--',
        kind="multipart/form-data; boundary=b",
    ),
}


def redacted(message, redactor=None):
    redactor = redactor or Redactor()
    return redactor.request(message) if isinstance(message, Request) else redactor.response(message)


@pytest.mark.parametrize("place", HIDING_PLACES)
@pytest.mark.parametrize("secret", SHAPED)
def test_a_key_is_found_wherever_it_hides(secret, place):
    """What is stored differs for two secrets only as their tokens do, so it holds neither."""
    clean = redacted(HIDING_PLACES[place](secret))
    placeholder = Redactor().text(secret)
    assert (CORE in placeholder, len(placeholder), placeholder[:4]) == (False, len(secret), secret[:4])
    assert redacted(clean) == clean
    if place not in ("every byte escaped", "json escapes", "model deltas"):
        assert clean == redacted(HIDING_PLACES[place](placeholder))
    assert not any(spelling in repr(clean) for spelling in ("Value7", "%56%61%6C", "u0056"))


@pytest.mark.parametrize(
    "message",
    [
        get("/", headers=[("Authorization", f"Bearer {CORE}")]),
        get("/", headers=[("X-Api-Key", CORE)]),
        get("/", headers=[("Cookie", f"theme=dark; x={CORE}")]),
        get(f"/?access_token={CORE}"),
        body(b"", ("Set-Cookie", f"session={CORE}; Path=/")),
        json_response(200, {"refresh_token": CORE}),
        json_response(200, {"user": {"Password": CORE}}),
        json_response(200, {"link": f"https://user:{CORE}@a.test/"}),
        json_response(200, {"link": f"https://a.test/?token={CORE}"}),
        get("/", headers=[("X-Stripe-Client-User-Agent", json.dumps({"uname": f"Linux {CORE}"}))]),
    ],
)
def test_a_secret_with_no_shape_is_known_by_its_name(message):
    assert CORE not in repr(redacted(message))


def test_a_secret_once_met_is_found_under_any_name():
    redactor = Redactor(
        secrets=secrets_in({"SERVICE_TOKEN": "from9the8environment", "HOME": "/home/somebody"})
    )
    early = json_response(200, {"t": CORE})
    assert redacted(early, redactor) == early
    issued = redacted(json_response(200, {"access_token": CORE}), redactor).json()["access_token"]
    assert redacted(early, redactor).json() == {"t": issued}
    assert "from9" not in redactor.text("it is from9the8environment")


@pytest.mark.parametrize(
    "message",
    [
        post("/v1/tokens", "card[number]=4242424242424242&card[cvc]=987"),
        post("/v1/tokens", "card%5Bnumber%5D=4242+4242+4242+4242&card%5Bcvc%5D=987"),
        post("/", {"card": {"number": 4242424242424242, "cvc": 987}}),
        post("/", {"content": "my card is 4242-4242-4242-4242, CVC 987"}),
    ],
)
def test_card_numbers_and_codes_are_dropped(message):
    stored = redacted(message).body.decode()
    assert (stored.count("4242") <= 1, "987" in stored) == (True, False)


def test_what_a_verdict_needs_is_left_alone():
    redactor = Redactor(secrets=["1"])
    request = post(
        "/v1/charges", "amount=1111&source=tok_visa&token=tok_1Abcdefghijklmnopqrstuvw", "4242424242424242"
    )
    answer = json_response(200, made("re_1") | {"created": 1700000001, "usage": {"max_tokens": 111}})
    assert (redacted(request, redactor), redacted(answer, redactor)) == (request, answer)


def test_the_users_own_fields_and_patterns():
    redactor = Redactor(RedactSettings(fields=("shipping.phone",), patterns=(r"[\w.]+@[\w.]+",)))
    clean = redacted(post("/", "shipping[phone]=5550100&phone=1&note=mail+zoe%40example.com"), redactor)
    assert (b"5550100" in clean.body, b"zoe" in clean.body, b"&phone=1&" in clean.body) == (
        False,
        False,
        True,
    )
    assert redacted(clean, redactor) == clean


names = st.sampled_from(
    [
        "a",
        "id",
        "token",
        "password",
        "number",
        "card",
        "cvc",
        "client_secret",
        "url",
        "content",
        "name",
        "value",
        "key",
        "auth",
    ]
)
texts = st.lists(
    st.sampled_from(
        [
            *SHAPED,
            CORE,
            "4242424242424242",
            "Bearer ",
            "?token=",
            "%20",
            '"',
            "\\",
            " ",
            "\n",
            "é",
            "=",
            "1",
            "password",
            " is ",
        ]
    ),
    max_size=4,
).map("".join)
documents = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300)
@given(
    st.lists(st.dictionaries(names | texts, names | texts | documents, max_size=3), max_size=3), st.booleans()
)
def test_the_sieve_changes_no_result(sent, as_form):
    settings = RedactSettings(fields=("card.url",), patterns=("^1$",) if len(sent) == 3 else ())
    quick, thorough = Redactor(settings), Redactor(settings)
    thorough._prefilter.passes_json = thorough._prefilter.passes_form = lambda text: False
    for document in sent * 2:
        message = post("/", encode_form(document)) if as_form else json_response(200, document)
        assert redacted(message, quick) == redacted(message, thorough)


@settings(max_examples=300)
@given(st.dictionaries(names, documents, max_size=4))
def test_json_stays_json_and_redacting_twice_changes_nothing(document):
    clean = redacted(json_response(200, document))
    assert clean.json().keys() == document.keys()
    assert f"sk_live_{CORE}".encode() not in clean.body
    assert redacted(clean) == clean
