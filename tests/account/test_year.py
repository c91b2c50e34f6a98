"""`audit --account` and `audit FILE` on a generated year, whose truth comes from the generator."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from retrytrap.model.http import Request, json_response
from tests.account.shop import Shop
from tests.support.command import cli, codes, judged

ORDERS, SEED = int(os.environ.get("SHOP_ORDERS", 200)), int(os.environ.get("SHOP_SEED", 1))
END = 1_796_126_400  # 1 December 2026
KEY = "rk_test_51AuditOnlyKey0123456789"


@pytest.fixture(scope="module")
def shop():
    return Shop(SEED, ORDERS, END)


@pytest.fixture
def api(shop):
    """The shop's twin over HTTP. `refuse` may answer a request in its place."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            _, _, path, query, _ = urlsplit(self.path)
            headers = list(self.headers.items())
            request = Request(
                method=self.command, host="api.stripe.com", path=path, query=query, headers=headers
            )
            server.requests.append(request)
            answer = server.refuse(request) or shop.twin.handle(request)
            self.send_response(answer.status)
            self.send_header("Content-Length", str(len(answer.body)))
            self.end_headers()
            self.wfile.write(answer.body)

        do_GET = do_POST = do_DELETE = answer

    def audit(*words):
        url = f"http://127.0.0.1:{server.server_port}"
        return judged("audit", "--account", "--upstream", url, *words, env={"STRIPE_API_KEY": KEY})

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.refuse, server.audit = [], lambda request: None, audit
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def groups(report):
    return sorted(sorted(each["id"] for each in finding["objects"]) for finding in report["findings"])


def error(status, message):
    return json_response(status, {"error": {"type": "invalid_request_error", "message": message}})


def test_with_no_settings_the_planted_pairs_are_found_and_no_other(here, shop):
    (here / "all.jsonl").write_text("\n".join(map(json.dumps, shop.objects())))
    report = judged("audit", "all.jsonl")
    print(f"{report['coverage']['objects']} objects, {len(shop.planted)} planted")
    assert len(shop.planted) > 10 and groups(report) == sorted(map(sorted, shop.planted))
    assert report["status"] == 3 and codes(report, "note") == ["id-field"]


def test_the_api_is_only_read_and_declared_ids_prove_each_pair(here, shop, api):
    (here / "ids.toml").write_text('[audit]\nid_fields = ["order_id", "ticket_id"]\n')
    refusals = [error(429, "Too many requests"), None, error(500, "Try again")]
    api.refuse = lambda request: refusals.pop() if refusals else None
    report = api.audit("--since=2025-12-01", "--config=ids.toml", "--html=a.html", "--csv=a.csv")

    assert (report["status"], codes(report)) == (1, []), report["said"]
    assert groups(report) == sorted(map(sorted, shop.planted))
    assert {each["kind"] for each in report["findings"]} == {"duplicate"}
    assert {each.method for each in api.requests} == {"GET"}
    assert len({each.header("stripe-account") for each in api.requests}) == 3
    assert report["said"].startswith("EXCESS")
    written = json.dumps(report) + (here / "a.html").read_text() + (here / "a.csv").read_text()
    assert not any(secret in written for secret in (KEY, "Ada", "example.com"))


def test_what_could_not_be_read_is_never_a_pass(here, api):
    refusals = {"/v1/accounts": error(403, "Only Stripe Connect platforms can work with other accounts.")}
    api.refuse = lambda request: refusals.get(request.path)
    assert api.audit("--since=1h")["status"] == 0
    refusals["/v1/transfers"] = error(403, f"{KEY} may not")
    report = api.audit("--since=1h")
    assert report["status"] == 3 and "Read permission for Transfers" in report["said"]

    refusals["/v1/refunds"] = error(400, f"Odd, {KEY}")
    report = api.audit("--since=1h")
    assert report["status"] == 3 and "could not read all the refunds" in report["said"]
    assert KEY not in report["said"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "add --account"),
        (["--account"], "Set STRIPE_API_KEY"),
        (["--account", "--since=soon"], "such as 90d"),
    ],
)
def test_a_mistake_names_its_cure(words, said):
    ended = cli("audit", *words, env={"STRIPE_API_KEY": ""})
    assert ended.returncode == 2 and said in ended.stderr
