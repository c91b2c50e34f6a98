"""A long body is redacted a window at a time, and must come out as it would whole."""

import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrytrap.model.http import Response
from retrytrap.redact import Redactor, RedactSettings, windows
from retrytrap.redact.placeholders import untagged
from retrytrap.redact.rules.known_secrets import KnownSecrets
from retrytrap.redact.windows import WorkerRedactor
from retrytrap.redact.workers import prescan

KEY = "sk_live_" + "Planted9Secret8Value7"
SETTINGS = RedactSettings(fields=("shipping.phone",))


def both_ways(body, kind):
    message = Response(status=200, headers=[("Content-Type", kind)], body=body)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_LONGEST_WHOLE", 150)
        patch.setattr(windows, "_WINDOW", 60)
        patch.setattr(windows, "_OVERLAP", 200)
        return WorkerRedactor(SETTINGS, KnownSecrets()).response(message).body, Redactor(SETTINGS).response(
            message
        ).body


words = st.sampled_from(
    [KEY, "card 4242 4242 4242 4242", "Zoë 🙂", "a,b", '"', "\\", "\n", "]}", "filler" * 9]
)
texts = st.lists(words, max_size=12).map(" ".join)
names = st.sampled_from(["data", "a,b", "shipping", "phone", "card", "number", "[", "cvc"])
documents = st.recursive(
    st.sampled_from(["5550100", "123", 7, None, True, ""]),
    lambda inner: (
        st.lists(inner, max_size=5)
        | st.dictionaries(names, inner, max_size=5)
        | st.fixed_dictionaries({"text": st.just("")})
    ),
    max_leaves=40,
)


@settings(max_examples=200)
@given(documents, texts, documents, st.booleans(), st.sampled_from([None, 1]))
def test_json(first, text, last, escaped, indent):
    body = json.dumps(
        {"a": first, "b": [{"text": text}, text], "c": last}, ensure_ascii=escaped, indent=indent
    )
    in_windows, whole = both_ways(body.encode(), "application/json")
    assert (in_windows, KEY.encode() in whole) == (whole, False)


@settings(max_examples=200)
@given(st.lists(texts, max_size=6).map("\n".join))
def test_text(text):
    in_windows, whole = both_ways(text.encode(), "text/plain")
    assert (in_windows, KEY.encode() in whole) == (whole, False)


@pytest.mark.parametrize("lead", range(0, 400, 57))
def test_text_in_base64_is_not_cut(lead):
    encoded = base64.b64encode(f"{'some words ' * 90}{KEY}{' more words' * 90}".encode())
    in_windows, _ = both_ways(b"- " * lead + encoded + b" end", "text/plain")
    decoded = base64.b64decode(in_windows.split()[-2]).decode()
    assert decoded == f"{'some words ' * 90}{Redactor().text(KEY)}{' more words' * 90}"


def test_a_prescan_learns_named_secrets_and_no_others():
    document = {"access_token": "Issued9Token8", "share_token": "Shared9Token8", "id": "Plain9Value8"}
    redactor = Redactor(RedactSettings(keep=("share_token",)))
    list(prescan(redactor, json.dumps(document).encode()))
    assert [redactor.text(value) == value for value in document.values()] == [False, True, True]


@given(st.integers(0, 5000), st.sampled_from([KEY, "cvc=987", "4242424242424242"]))
def test_a_secret_amid_noise_is_found_and_nothing_else_changes(place, secret):
    noise = random.Random(0).randbytes(5000)

    def around(text):
        return noise[:place] + b"\0" + text.encode() + b"\0" + noise[place:]

    assert Redactor().response(Response(status=200, body=around(secret))).body == around(
        untagged(Redactor().text(secret))
    )
