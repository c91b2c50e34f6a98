"""An account's objects in files, as Stripe writes them and as people save them again."""

import csv
import io
import json
import textwrap
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrytrap import InputError, audit_files
from retrytrap.account.cells import Amounts
from retrytrap.formats import json as json_format
from tests.support.command import cli, judged

NOON, HOUR, DAY = 1_796_126_400, 3600, 86_400  # 1 December 2026
HEADER = "balance_transaction_id,created_utc,currency,gross,reporting_category,source_id,charge_id"
ITEMIZED = f"""{HEADER},refund_metadata[ticket_id]
txn_0,2026-11-28 09:00:00,eur,5000.00,charge,ch_1,ch_1,
txn_1,2026-12-01 12:00:00,eur,-1074.95,refund,re_1,ch_1,T-1
txn_2,2026-12-01 12:00:04,eur,-1074.95,refund,re_2,ch_1,T-1
"""


def thing(id, after=0, fields=None, **metadata):
    kind = {"re": "refund", "ch": "charge", "tr": "transfer", "po": "payout", "pi": "payment_intent"}[id[:2]]
    parties = {"charge": "ch_9"} if kind == "refund" else {"customer": "cus_1", "destination": "acct_1"}
    common = {"id": id, "object": kind, "amount": 7500, "currency": "usd", "created": NOON + after}
    return common | parties | {"status": "succeeded", "metadata": metadata} | (fields or {})


def event(subject, key, type="refund.created"):
    request = {"id": f"req_{subject['id']}", "idempotency_key": key}
    return {"object": "event", "type": type, "request": request, "data": {"object": subject}}


def page(*data, has_more=False):
    return {"data": data, "has_more": has_more, "object": "list"}


@pytest.fixture
def audit(here):
    def run(*contents, id_fields=(), **options):
        (here / "settings.toml").write_text(f"[audit]\nid_fields = {list(id_fields)}")
        paths = [here / f"file-{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return audit_files(*paths, config=here / "settings.toml", **options)

    return run


def kinds(report):
    return " ".join(each.kind for each in report.findings)


def owed(report):
    return [(each.currency, each.excess, each.excess_at_most, each.returned) for each in report.totals]


A, B = {"ticket_id": "T-1"}, {"ticket_id": "T-2"}
# The objects, and what they give with no settings and with `ticket_id` declared.
GRADES = {
    "one ticket": ([thing("re_1", **A), thing("re_2", 4, **A)], "possible", "duplicate"),
    "two tickets": ([thing("re_1", **A), thing("re_2", 4, **B)], "", ""),
    "no metadata": ([thing("re_1"), thing("re_2", 4)], "possible", "possible"),
    "days later": ([thing("re_1", **A), thing("re_2", 9 * DAY, **A)], "review", "duplicate"),
    "another amount": ([thing("re_1", **A), thing("re_2", 4, {"amount": 1}, **A)], "", "duplicate"),
    "two payments": ([thing("re_1", **A), thing("re_2", 4, {"charge": "ch_8"}, **A)], "", ""),
    "failed first": ([thing("re_1", 0, {"status": "failed"}, **A), thing("re_2", 4, **A)], "", ""),
    "failed later": (
        [thing("re_1", **A), thing("re_2", 4, **A), thing("re_1", 0, {"status": "failed"})],
        "",
        "",
    ),
    "seen twice": ([thing("re_1", **A), event(thing("re_1", **A), "k")], "", ""),
    "two items": ([thing("re_1", item="hat", **A), thing("re_2", 4, item="cap", **A)], "", "duplicate"),
    "unknown noise": ([thing(f"re_{n}", n, confidence=n / 7, **A) for n in (1, 2)], "review", "duplicate"),
    "unknown labels": ([thing(f"re_{n}", n, colour=why) for n, why in enumerate(["red", "blue"])], "", ""),
    "one card": (
        [thing(f"ch_{n}", n, {"customer": f"cus_{n}", "source": {"fingerprint": "f"}}) for n in (1, 2)],
        "review",
        "review",
    ),
    "noise": (
        [
            thing(f"re_{n}", n, requestId=f"r{n}", attempt=n, reason=why)
            for n, why in enumerate(["torn", "ripped"])
        ],
        "possible",
        "possible",
    ),
    "one key": ([event(thing("re_1"), "k"), event(thing("re_2", 2 * DAY), "k")], "duplicate", "duplicate"),
    "repeat buyer": ([thing("ch_1"), thing("ch_2", 2 * HOUR)], "", ""),
    "orders in words": ([thing(f"ch_{n}", n, {"description": f"Order #{n}"}) for n in (1, 2)], "", ""),
    "times in words": (
        [thing(f"ch_{n}", n, {"description": f"At 12:00:0{n}"}) for n in (1, 2)],
        "possible",
        "possible",
    ),
    "cycles": ([thing(f"ch_{n}", n * DAY, {"invoice": f"in_{n}"}, **A) for n in (1, 2)], "", ""),
    "instalments": ([thing("ch_1", order="A7"), thing("ch_2", 30 * DAY, order="A7")], "", ""),
    "a new customer": (
        [thing("ch_1", **A), thing("ch_2", 4, {"customer": "cus_2"}, **A)],
        "review",
        "review",
    ),
    "a hold": ([thing("ch_1", 0, {"captured": False}), thing("ch_2", 4)], "", ""),
    "an intent's charge": ([thing("ch_1"), thing("pi_1", 0, {"latest_charge": "ch_1"})], "", ""),
    "paid anew": ([thing("ch_9", **A), thing("re_1", 10), thing("ch_2", 20, **A)], "", ""),
    "two sellers": ([thing("tr_1", **A), thing("tr_2", 0, {"destination": "acct_2"}, **A)], "", ""),
    "automatic": ([thing(f"po_{n}", n, {"automatic": True}) for n in (1, 2)] + [thing("re_1")], "", ""),
}


@pytest.mark.parametrize("name", GRADES)
def test_the_evidence_is_graded(audit, name):
    objects, plain, declared = GRADES[name]
    for order in objects, objects[::-1]:
        reports = audit(order), audit(order, id_fields=["ticket_id"])
        assert list(map(kinds, reports)) == [plain, declared]
        assert plain or reports[0].result == "pass"


def test_totals_keep_certain_and_possible_apart_and_leave_out_what_came_back(audit):
    yen = {"currency": "jpy", "amount": 500}
    objects = [thing("ch_1", **A), thing("ch_9", 4, **A), thing("re_1", DAY, {"amount": 2000})]
    objects += [event(thing(f"tr_{n}", 4 * n, yen), f"key-{n}", "transfer.created") for n in range(3)]
    report = audit(objects, id_fields=["ticket_id"])
    assert owed(report) == [("jpy", 0, 1000, 0), ("usd", 5500, 5500, 2000)]
    assert report.findings[1].cause == "two keys, 4 s apart: a retry with a new key"

    accepted = [each.id for each in report.findings]
    assert audit(objects, id_fields=["ticket_id"], accepted=accepted).result == "pass"
    assert (
        audit([*objects, thing("tr_3", 20, yen)], id_fields=["ticket_id"], accepted=accepted).result != "pass"
    )


@pytest.mark.parametrize("change", [{"object": "Refund"}, {"amount": 74.95}, {"created": NOON * 1000}])
def test_an_object_that_was_changed_is_not_passed_over(audit, change):
    with pytest.raises(InputError, match="re_2"):
        audit([thing("re_1"), thing("re_2", 4, change)])


def test_a_list_that_goes_on_needs_its_last_page(audit):
    first, last = page(thing("re_1", **A), has_more=True), page(thing("re_2", **B))
    assert [audit(*files).result for files in ([first], [first, last])] == ["inconclusive", "pass"]
    assert audit(json.dumps(first, indent=2) + json.dumps(last, indent=2)).result == "pass"


def test_a_list_too_long_to_hold_gives_the_same(audit, monkeypatch):
    monkeypatch.setattr(json_format, "LONGEST_PARSED", 1000)
    text = json.dumps(page(*(thing(f"re_{n}", n, ticket_id=n % 50) for n in range(51)), has_more=True))
    report = audit(text)
    assert (kinds(report), report.coverage.objects, report.checks[0].code) == ("possible", 51, "unlisted")
    with pytest.raises(InputError, match="ends in the middle"):
        audit(text[: text.index("]")])


SAVED = {
    "as it is": ITEMIZED,
    "German": "\ufeff"
    + ITEMIZED.replace(",", ";").replace("1074.95", "1.074,95").replace("2026-12-01", "01.12.26"),
    "American": ITEMIZED.replace("2026-11-28", "11/28/2026").replace(
        "2026-12-01 12:00:00", "12/1/2026 12:00 PM"
    ),
    "British": ITEMIZED.replace("2026-11-28", "28/11/2026").replace("2026-12-01", "01/12/2026"),
    "serial": ITEMIZED.replace("2026-12-01 12:00:00", "46357.5").replace("-1074.95", '"(€1,074.95)"'),
    "titled": "Refunds\n\n"
    + ITEMIZED.replace("reporting_category", "Reporting Category ")
    + ",,,,,,,\nTotal,3\n",
    "Unicode text": ITEMIZED.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": ITEMIZED.replace("T-1", "Tö-1").replace("1074.95", "1\xa0074.95 €").encode("cp1252"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_that_was_saved_again_gives_the_same(audit, name):
    report = audit(SAVED[name], id_fields=["ticket_id"])
    assert owed(report) == [("eur", 107495, 107495, 0)]
    assert report.findings[0].objects[0].created == "2026-12-01T12:00:00Z"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("2026-12-01", "01/12/2026", ":3: '01/12/2026 12:00:00' may have its day or its month first"),
        (" 12:00:04", "", ":4: '2026-12-01' is not a date with a time"),
        ("-1074.95", "n/a", ":3: 'n/a' is not an amount"),
        (",re_2,ch_1,T-1", ",re_", ":4: has 6 cells where the header has 8"),
        ("-1074.95", "#DIV/0!", ":3: '#DIV/0!' is not an amount"),
        ("gross", "sum", ":1: has no column `amount`"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_its_place(audit, old, new, said):
    with pytest.raises(InputError, match=said):
        audit(ITEMIZED.replace(old, new))


@settings(derandomize=True, max_examples=200)
@given(
    st.integers(0, 10**12),
    st.sampled_from([",.", ".,", " ,", "'.", "_."]),
    st.sampled_from(["{}", "-{}", "{} €"]),
)
def test_an_amount_is_read_in_any_locale(cents, marks, form):
    whole = f"{cents // 100:,}".replace(",", marks[0].strip("_"))
    assert Amounts(list).read(form.format(f"{whole}{marks[1]}{cents % 100:02}"), "eur") == cents


def test_an_object_counts_once_across_formats(audit):
    history = "id,Type,Source,Amount,Currency,Created (UTC)\ntxn_1,refund,ch_9,-75.00,usd,2026-12-01 12:00\n"
    again = history + "txn_2,refund,ch_9,-75.00,usd,2026-12-01 12:01\n"
    refund = thing("re_1", 0, {"balance_transaction": "txn_1"})
    assert (kinds(audit(history, history, refund)), kinds(audit(again, refund))) == ("", "possible")
    assert kinds(audit(again + "txn_3,refund_failure,ch_9,75.00,usd,2026-12-02 12:00\n")) == ""
    assert audit(again.replace("ch_9", "")).checks[0].code == "unlisted"


def test_a_payments_export_says_what_it_cannot_show(audit):
    export = "id,Created date (UTC),Amount,Amount Refunded,Currency,Status,Customer Email\n"
    export += "ch_1,2026-12-01 12:00:00,5000,0,jpy,Paid,ada@example.com\n"
    export += ",2026-12-01 12:00:01,5000,0,jpy,canceled,ada@example.com\n"
    assert audit(export).result == "pass"
    report = audit(export + "ch_2,2026-12-01 12:00:09,5000.00,1000,jpy,Paid,ada@example.com\n")
    assert owed(report) == [("jpy", 0, 4000, 1000)] and "example" not in str(report)
    assert report.checks[0].level == "inconclusive" and "Itemized balance change" in report.checks[0].advice


def test_a_list_in_a_recording_is_audited(audit):
    entry = {
        "startedDateTime": datetime.fromtimestamp(NOON + DAY, UTC).isoformat(),
        "request": {"method": "GET", "url": "https://api.stripe.com/v1/refunds", "headers": []},
        "response": {
            "status": 200,
            "headers": [],
            "content": {"text": json.dumps(page(*GRADES["one ticket"][0]))},
        },
    }
    assert audit({"log": {"entries": [entry]}}, id_fields=["ticket_id"]).result == "fail"


def test_a_recording_that_holds_a_table_is_still_a_recording(audit):
    request = (
        "- request:\n    method: GET\n    uri: https://files.example/a.csv\n    body: null\n    headers: {}\n"
    )
    answer = "  response:\n    status: {code: 200}\n    headers: {}\n    body:\n      string: |\n"
    report = audit(f"interactions:\n{request}{answer}{textwrap.indent(ITEMIZED, ' ' * 8)}version: 1\n")
    assert (report.exchanges, report.coverage.objects) == (1, 0)


def test_text_stays_text_in_every_report(here):
    party = '=HYPERLINK("x")<script>\x1b[2J'
    objects = [thing(f"re_{n}", n * DAY, {"charge": party}, **A) for n in (1, 2, 40)]
    (here / "a.json").write_text(json.dumps(objects))
    report = judged("audit", "a.json", "--html=a.html")
    [row] = csv.DictReader(io.StringIO(cli("audit", "a.json", "--csv=-").stdout))
    assert row["target"].startswith("'=") and row["excess_at_most"] == "150.00"
    html = (here / "a.html").read_text()
    assert "\x1b" not in report["said"] and html.count("<script>") == 1
    assert html.count("$75.00 possible") == 2 and 'href="https://dashboard.stripe.com/payments/%3D' in html
    assert judged("audit", "a.json", "--since=2026-12-15")["status"] == 3
