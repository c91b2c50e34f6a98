import json
import os
import subprocess

import httpx
import pytest
from stripe import Webhook

from retrytrap import read_recording
from tests.support.command import ROOT, cli, judged, kinds, scripted, serving
from tests.support.proxy import SEED, refund
from tests.support.upstream import until

pytestmark = pytest.mark.usefixtures("here")


def run(server, habit):
    subprocess.run(scripted(habit), env=os.environ | server.ready["env"], check=True)


def control(server):
    return httpx.Client(
        base_url=server.ready["control"], headers={"Authorization": f"Bearer {server.ready['token']}"}
    )


def direct(server):
    return httpx.Client(base_url=server.ready["direct"], auth=("sk_test_1", ""))


def test_a_duplicate_is_flagged_live_and_again_at_the_end(here):
    with serving(
        "refund-retry", "--events", "events.jsonl", "--json", "report.json", "--shell", "sh"
    ) as server:
        assert f"export HTTPS_PROXY={server.ready['proxy']}\n" in server.said()
        run(server, "blind")
        event = json.loads(
            until(lambda: (here / "events.jsonl").exists() and (here / "events.jsonl").read_text())
        )
        assert (event["excess"]["amount"], "retrytrap: duplicate refund" in server.said()) == (7500, True)
        assert server.stop() == 1
    assert [finding["id"] for finding in json.loads((here / "report.json").read_text())["findings"]] == [
        event["id"]
    ]


def test_it_serves_a_recording():
    with serving("--replay", ROOT / "cassettes" / "same-key.cassette") as server:
        run(server, "stable")
        assert server.stop() == 0


def test_rotated_cassettes_are_one_world(here):
    (here / "s.yaml").write_text(f"{SEED}faults: [{{match: refund, status: 502, when: after-commit}}]")
    with serving("s.yaml", "--cassette", "cassettes/day.cassette", "--rotate-size", "0.001") as server:
        run(server, "blind")
        assert server.stop() == 1
    assert [len(read_recording(f"cassettes/{name}.cassette").exchanges) for name in ("day", "day-2")] == [
        1,
        1,
    ]
    assert kinds(judged("audit", "cassettes")) == ["duplicate"]


def test_the_control_api():
    with serving() as server, control(server) as api, direct(server) as stripe:
        assert api.get("health").json()["ok"]
        assert api.post("scenario", content="refund-rerun").json()["env"] == {"CHARGE_ID": "ch_test_200"}
        assert api.post("faults", json={"match": "refund", "status": 502, "when": "after-commit"}).is_success
        assert [refund(stripe).status_code for _ in range(2)] == [502, 200]
        [second] = api.get("exchanges?after=1").json()["exchanges"]
        assert second["outcome"]["answer"]["json"]["amount"] == 7500
        assert api.get("findings").json()["findings"][0]["kind"] == "duplicate"
        assert (
            "Did you mean 'status'?"
            in api.post("faults", json={"match": "refund", "staus": 500}).json()["error"]
        )
        assert api.post("reset").json()["exchanges"] == 0
        assert stripe.get("/v1/charges/ch_test_200").json()["amount_refunded"] == 0

        assert api.get("health", headers={"Authorization": "Bearer guess"}).status_code == 401
        assert api.post("reset", headers={"Origin": "https://page.test"}).status_code == 403
        assert server.stop() == 1


def test_reconcile_settles_an_unknown_outcome_by_reading(here, proxy, upstream):
    """The first refund reaches the other Stripe, but its answer is dropped on the way back."""
    (here / "s.yaml").write_text(SEED)
    with serving("s.yaml") as other, direct(other) as stripe, control(other) as api:

        def relay(incoming):
            answer = refund(stripe).json()
            incoming.hang_up() if len(incoming.server.seen) == 1 else incoming.send(answer)

        session = proxy(upstream=upstream(relay).url)
        with pytest.raises(httpx.TransportError):
            refund(session.client())
        refund(session.client())
        for _ in range(105):
            stripe.post("/v1/refunds", data={"charge": "ch_test_200", "amount": "1"})
        path = session.recording().path
        assert kinds(judged("audit", path)) == ["possible"]
        assert "--upstream" in cli("audit", path, "--reconcile").stderr
        settled = judged("audit", path, "--reconcile", "--upstream", other.ready["direct"])
        assert (kinds(settled), settled["exchanges"]) == (["duplicate"], 2)
        assert [e["request"]["method"] for e in api.get("exchanges?after=107").json()["exchanges"]] == [
            "GET",
            "GET",
        ]


def test_a_cassette_is_sealed_by_age_while_no_request_comes(here):
    with serving("--cassette", "day.cassette", "--rotate-age", "0.2") as server, direct(server) as stripe:
        stripe.get("/v1/balance")
        until(lambda: read_recording("day.cassette").sealed)
        assert server.stop() == 0


def test_webhooks_go_to_the_users_url_until_they_are_accepted(upstream):
    def endpoint(incoming):
        events.append(
            Webhook.construct_event(incoming.body, incoming.headers["Stripe-Signature"], "whsec_retrytrap")
        )
        incoming.send(status=500 if len(events) == 1 else 200)

    events = []
    assert (
        cli(
            "run", "refund-retry", "--webhook", f"{upstream(endpoint).url}/hook", "--", *scripted("stable")
        ).returncode
        == 0
    )
    assert [event.type for event in events] == ["refund.created", "refund.created", "charge.refunded"]


def test_damage_is_named_and_the_rest_is_salvaged(here):
    data = bytearray((ROOT / "cassettes" / "blind-retry.cassette").read_bytes())
    data[data.rindex(b"Refunded")] ^= 1
    (here / "x.cassette").write_bytes(data)
    assert "damaged at byte" in cli("audit", "x.cassette").stderr
    assert kinds(judged("audit", "x.cassette", "--salvage")) == ["duplicate"]
