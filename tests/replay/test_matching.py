import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.replay import ReplaySettings
from tests.support.recordings import FORM, get, made, ok, post, refund, replayer_of, told, why


def multipart(boundary, *parts):
    body = b"".join(
        b'--%s\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (boundary, *part)
        for part in parts
    )
    kind = f"multipart/form-data; boundary={boundary.decode()}"
    return post("/v1/files", body + b"--%s--\r\n" % boundary, host="files.stripe.com", kind=kind)


def other(body, kind=FORM):
    return post("/things", body, host="other.test", kind=kind)


def matches(recorded, request, **settings):
    return told(replayer_of((recorded, ok(made("re_1"))), **settings), request) == ["re_1"]


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        (refund(body="a=1&b=x+y"), refund(body="b=x%20y&a=1")),
        (refund(body="metadata[a]=1"), refund(body="metadata%5ba%5D=1")),
        (refund(body="ids[]=a&ids[]=b"), refund(body="ids[1]=b&ids[0]=a")),
        (refund(body="items[][a]=1&items[][b]=2"), refund(body="items[0][b]=2&items[0][a]=1")),
        (refund(body="expand[]=a&expand[]=b"), refund(body="expand[0]=b&expand[1]=a")),
        (refund(body="a=1&b=2"), post("/v1/refunds?a=1", "b=2")),
        (get("/v1/refunds?a=1&b=2"), get("/v1/refunds?b=2&a=1&")),
        (get("/a%20b/%7Ec", "other.test"), get("/a%20b/~c", "other.test")),
        (get("/m?key=REDACTEDabcdefgh", "other.test"), get("/m?key=dummy", "other.test")),
        (other({"api_key": "REDACTEDabcdefgh", "a": 1}), other({"api_key": "dummy", "a": 1})),
        (
            other('{"a": 1.0, "b": {"x": "é", "y": null}}'),
            other('\ufeff {"b":{"y":null,"x":"\\u00e9"},"a":1}'),
        ),
        (
            multipart(b"one", (b"f", b"\xff\x00"), (b"p", b"x")),
            multipart(b"2", (b"p", b"x"), (b"f", b"\xff\x00")),
        ),
    ],
)
@pytest.mark.parametrize("volatile", [[], ["unrelated"]])
def test_spelling_does_not_matter(recorded, sent, volatile):
    assert matches(recorded, sent, volatile=volatile)


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        (refund(body="a=1"), refund(body="a=1&reason=duplicate")),
        (refund(body="metadata[a]=1"), refund(body="metadata[a]=2")),
        (refund(body="ids[]=a&ids[]=b"), refund(body="ids[]=b&ids[]=a")),
        (refund(body="a=1&b="), refund(body="a=1")),
        (refund(), post("/v1/refunds", refund().body, headers=[("Stripe-Account", "acct_1")])),
        (refund(), replace(refund(), method="PUT")),
        (other("a=1"), replace(other("a=1"), port=8443)),
        (other("id=1&id=2"), other("id=3&id=2")),
        (other("a=%FF"), other("a=%FE")),
        (other({"key": "one"}), other({"key": "two"})),
        (other({"a": 1}), other({"a": "1"})),
        (other({"a": 1}), other({"a": True})),
        (other({"a": -1}), other({"a": -2})),
        (other({"a": [1, 2]}), other({"a": [2, 1]})),
        (other({"id": 1, "method": "x"}), other({"id": 2, "method": "x"})),
        (other(b"\xff", "image/png"), other(b"\xfe", "image/png")),
        (multipart(b"one", (b"f", b"\xff")), multipart(b"one", (b"f", b"\xfe"))),
    ],
)
@pytest.mark.parametrize("volatile", [[], ["unrelated"]])
def test_meaning_does(recorded, sent, volatile):
    assert not matches(recorded, sent, volatile=volatile)


@pytest.mark.parametrize(
    ("name", "ignored"),
    [
        ("at", True),
        ("log", True),
        ("log[0][at]", True),
        ("log[][at]", True),
        ("log.*.at", True),
        ("a*", True),
        ("log.at", False),
        ("a", False),
        ("lo", False),
    ],
)
def test_volatile_fields(name, ignored):
    for build in (lambda at: other({"log": [{"at": at}]}), lambda at: other(f"log[0][at]={at}")):
        assert matches(build(1), build(2), volatile=[name]) == ignored


def test_volatile_text_in_a_value_or_a_path():
    def dated(day, text="Refund"):
        return post(f"/days/{day}", {"prompt": f"It is {day}. {text}"}, host="other.test")

    date = [r"\d{4}-\d\d-\d\d"]
    assert matches(dated("2026-01-01"), dated("2026-02-03"), volatile_patterns=date)
    assert not matches(dated("2026-01-01"), dated("2026-02-03", "Charge"), volatile_patterns=date)


def test_headers_match_on_request():
    one, two = (get("/", "other.test", [("x-tenant", name)]) for name in "ab")
    assert matches(one, two)
    assert not matches(one, two, match_headers=["X-Tenant"])


@pytest.mark.parametrize(
    "table", [{"volatile": ["*"]}, {"volatile_patterns": ["("]}, {"volatile_patterns": ["a*"]}]
)
def test_settings_that_cannot_work_are_refused(table):
    with pytest.raises(ValueError, match="volatile"):
        ReplaySettings(**table)


@given(st.binary(), st.sampled_from(["", FORM, "application/json", "multipart/form-data; boundary=a"]))
def test_any_body_matches_itself_and_any_miss_is_explained(body, kind):
    assert matches(other(body, kind), other(body, kind))
    assert why(replayer_of((other("unlike=it"), ok({}))), other(body, kind)).isprintable()


@pytest.mark.parametrize("depth", [200, 900, 100_000])
def test_deep_json_is_no_trouble(depth):
    deep = other("[" * depth + "]" * depth, "application/json")
    assert matches(deep, deep)
