"""A conversation's messages are scanned once, and must come out as they would if each request were scanned whole."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.model.http import Request
from retrytrap.redact import Redactor, RedactSettings, message_cache
from retrytrap.redact.scanner import Scanner
from tests.redact.messages import CARD, KEY, b64

TOKEN, ACCOUNT = "t0ken/Zoë+value9", "00012345678"
SPELLINGS = [str, quote, json.dumps, lambda text: b64(f"it was {text} all along"), "\x1b[1m{}\x1b[0m".format]


def asking(messages, **more):
    body = json.dumps({"system": "Be kind. " * 250, "messages": messages, **more}).encode()
    headers = [("Content-Type", "application/json")]
    return Request(
        method="POST", host="api.openai.com", path="/v1/chat/completions", headers=headers, body=body
    )


unnamed = st.builds(
    lambda spell, value: {"content": spell(value)},
    st.sampled_from(SPELLINGS),
    st.sampled_from([TOKEN, KEY, CARD]),
)
named = st.sampled_from(
    [
        {"access_token": TOKEN},
        {"account_number": "7" + ACCOUNT},
        {"count": int("7" + ACCOUNT)},
        {"order_id": "7" + ACCOUNT},
        {"type": "eu_vat", "value": "DE123456789"},
        {"phone": "5550100"},
        {"command": ["mysql", "--password", "hunter2hunter2"]},
    ]
)
messages = unnamed | named | named.map(lambda fields: {"content": json.dumps(fields)})


@settings(max_examples=150)
@given(st.lists(messages, min_size=1, max_size=7), messages)
def test_each_turn_comes_out_as_from_a_whole_scan(history, after):
    def turns():
        redactor = Redactor(RedactSettings(fields=("messages.phone",)))
        return [redactor.request(asking(history[: n + 1], after=after)).body for n in range(len(history))]

    remembering = turns()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message_cache, "_messages_in", lambda text: None)
        assert remembering == turns()


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_secret_that_is_learned_later_is_found_in_an_earlier_message(spell):
    redactor, first = Redactor(), {"content": spell(TOKEN)}
    assert redactor.request(asking([first])).json()["messages"] == [first]
    later = redactor.request(asking([first, {"access_token": TOKEN}])).json()["messages"]
    assert later[0] != first


def test_a_list_that_only_looks_like_the_messages_keeps_its_own_name():
    history = [{"phone": "5550100"}]
    body = json.dumps({"shipping": history, "system": "Be kind. " * 250, "messages": history}).encode()
    stored = (
        Redactor(RedactSettings(fields=("shipping.phone",))).request(replace(asking([]), body=body)).json()
    )
    assert (stored["shipping"] != history, stored["messages"]) == (True, history)


def test_an_earlier_message_is_not_scanned_again(monkeypatch):
    redactor, history, scanned = Redactor(), [], []
    scan = Scanner.text
    monkeypatch.setattr(
        Scanner, "text", lambda self, text, depth=0: scanned.append(text) or scan(self, text, depth)
    )
    for turn in range(5):
        history.append({"content": json.dumps({"turn": f"number {turn}", "access_token": f"{TOKEN}{turn}"})})
        scanned.clear()
        redactor.request(asking(history))
    assert ("number 4" in scanned, "number 1" in scanned) == (True, False)
