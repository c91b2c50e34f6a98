"""What a finding says, how it is identified, and how it is accepted."""

from urllib.parse import quote

import pytest

from retrytrap.config.load import read_accepted
from retrytrap.config.schema import AuditSettings
from retrytrap.model.errors import InputError
from retrytrap.providers import Providers
from tests.judge.steps import (
    A_AGAIN,
    A,
    B,
    C,
    delivered,
    hidden,
    shows,
)
from tests.judge.verdicts import cassette, findings
from tests.support.judging import audit
from tests.support.recordings import get, lost, ok, post


@pytest.mark.parametrize(
    ("currency", "text"),
    [("jpy", "¥15,000"), ("usd", "$150.00"), ("kwd", "15.000 KWD")],
    ids=["jpy", "usd", "kwd"],
)
def test_amounts_have_their_currencys_decimals(currency, text):
    [finding] = findings(
        cassette(hidden("A", "re_1", currency=currency), delivered("B", "re_2", currency=currency))
    )
    assert f"{text} refunded" in finding.headline


def test_an_id_is_stable_until_the_finding_gets_worse():
    def ids(*steps, **fields):
        return [finding.id for finding in findings(cassette(*steps, **fields))]

    assert ids(A, B) == ids(shows(), A, B, id="other", at=50) != ids(A, B, C)


def test_a_later_attempt_of_the_first_call_does_not_make_it_a_race():
    [finding] = findings(cassette(A, B, A_AGAIN, declared=1))
    assert "was told that the first call had worked" in finding.cause


def test_the_accept_file(tmp_path):
    path = tmp_path / "accepted.txt"
    path.write_bytes(b"\xef\xbb\xbf# reviewed\r\nC9BF1618441E  two items\r\n\r\n")
    assert read_accepted(path) == {"c9bf1618441e"}
    path.write_text("c9bf1618441e\nrefund\n")
    with pytest.raises(InputError, match=r"accepted\.txt:2: "):
        read_accepted(path)


@pytest.mark.parametrize("step", [delivered, hidden])
def test_thousands_of_writes_to_one_target_make_one_finding(step):
    [finding] = audit(
        [cassette(*(step(f"k{n}", f"re_{n}") for n in range(5000)))], Providers(), AuditSettings()
    ).findings
    assert (finding.applied, len(finding.steps)) == (5000, 100)


def test_equal_ids_from_two_hosts_are_two_findings():
    steps = [
        (post("/send", {"to": "ann"}, host=host), outcome)
        for host in ("a.example", "b.example")
        for outcome in (lost(ok({"id": 1}), 502), ok({"id": 2}))
    ]
    assert len({finding.id for finding in findings(cassette(*steps))}) == 2


def test_a_free_invoice_is_counted():
    request, invoice = (
        post("/v1/invoices", "customer=cus_1"),
        {"object": "invoice", "total": 0, "currency": "usd"},
    )
    first, second = (ok(invoice | {"id": id, "amount_due": 0}) for id in ("in_1", "in_2"))
    [finding] = findings(cassette((request, lost(first)), (request, second)))
    assert finding.headline.endswith("2 made, 1 intended")


def customer(id, body):
    return post("/v1/customers", body), ok({"id": id, "object": "customer"})


def search(query, *ids):
    found = [{"id": id, "object": "customer"} for id in ids]
    return get(f"/v1/customers/search?query={quote(query)}"), ok({"object": "search_result", "data": found})


@pytest.mark.parametrize(
    ("first", "between", "second", "is_suspect"),
    [
        ("metadata[w]=7", search("metadata['w']:'7'"), "metadata[w]=7&metadata[by]=fallback", True),
        ("email=A@b.c&name=Ann", search('email:"a@b.c" AND -name:"Bob"'), "email=A@b.c", True),
        ("metadata[w]=7", search("email:'a@b.c' OR metadata['w']:'7'"), "metadata[w]=7", True),
        ("metadata[w]=7", search("metadata['w']:'7'", "cus_1"), "metadata[w]=7", False),
        ("metadata[w]=7", search("metadata['w']:'8'"), "metadata[w]=8", False),
        ("metadata[w]=7", search("metadata['w']:'8'"), "metadata[w]=7", False),
        ("email=a@b.c&metadata[by]=us", search("metadata['by']:'us'"), "email=x@b.c&metadata[by]=us", False),
    ],
)
def test_an_object_that_is_made_again_after_a_search_missed_it(first, between, second, is_suspect):
    found = findings(cassette(customer("cus_1", first), between, customer("cus_2", second)))
    assert [(each.kind, len(each.steps)) for each in found] == [("review", 3)] * is_suspect
