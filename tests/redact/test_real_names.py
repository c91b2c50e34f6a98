"""Secrets under the names that real APIs use are not stored, and what only sounds like one is."""

import pytest

from retrytrap.redact import Redactor, RedactSettings
from tests.redact.messages import another_machine, redacted, stored
from tests.redact.planted import KEY, ORDINARY, SECRETS, message
from tests.support.recordings import get, ok, replayer_of, told


@pytest.mark.parametrize(("place", "template", "value"), SECRETS)
def test_a_secret_is_not_stored_and_its_request_replays(place, template, value):
    sent = message(place, template, value)
    clean = redacted(sent)
    assert value[:6] not in repr(clean)
    assert redacted(clean) == clean
    with another_machine():
        # An earlier release stored the request as it was sent.
        for recorded in (clean, sent):
            assert told(replayer_of((recorded, ok({"id": 1}))), redacted(sent)) == [1]


@pytest.mark.parametrize(("place", "template", "value"), ORDINARY)
def test_ordinary_data_stays(place, template, value):
    assert redacted(message(place, template, value)) == message(place, template, value)


def test_a_key_that_may_be_an_id_stays_in_paths():
    """Or else a write and its retry would have different targets."""
    redactor = Redactor()
    assert KEY not in stored({"design_key": KEY}, redactor)["design_key"]
    assert redacted(get(f"/designs/{KEY}"), redactor).path == f"/designs/{KEY}"


def test_the_users_names_apply_to_pairs():
    redactor = Redactor(RedactSettings(fields=("phone",), keep=("share_token",)))
    pairs = [{"name": "phone", "value": "5550100"}, {"name": "share_token", "value": KEY}]
    assert [pair["value"] for pair in stored(pairs, redactor)] == ["XXXX", KEY]
