"""Real clients, unmodified. Each runs with no route but the proxy, so a bypass cannot leave this machine."""

import json
import sys
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from retrytrap import read_recording
from retrytrap.agent.seccomp import why_unavailable
from tests.support.cases import slow_case
from tests.support.command import cli, codes, judged, kinds, serving
from tests.support.proxy import SEED

HERE = Path(__file__).parent
PYTHON = sys.executable
STRIPE_NODE = HERE / "node_modules" / "stripe"
# Those of stripe-python that need no other package.
BACK_ENDS = ["RequestsClient", "HTTPXClient", "HTTPXClient-async", "AIOHTTPClient-async", "UrllibClient"]
MCP = [PYTHON, HERE / "mcp_agent.py"]
# The command, and what it needs.
OTHER_CLIENTS = {
    "stripe-node": (["node", HERE / "sdk.cjs"], {"tool": STRIPE_NODE}),
    "stripe-node as a module": (["node", HERE / "sdk.mjs"], {"tool": STRIPE_NODE}),
    "fetch": (["node", HERE / "fetch.mjs"], {"tool": "node"}),
    "curl": (["sh", HERE / "curl.sh"], {"tool": "curl"}),
    "mcp": (MCP, {"package": "mcp"}),
    "PycurlClient": ([PYTHON, HERE / "back_end.py", "PycurlClient"], {"package": "pycurl"}),
}


@pytest.fixture(autouse=True)
def _isolation(here):
    if reason := why_unavailable():
        pytest.skip(
            f"a client that bypassed the proxy would reach Stripe, and --isolate is not to be had: {reason}"
        )


def check_retry(command, habit):
    report = judged(
        "run", "refund-retry", "--isolate", "--", *command, habit, env={"NO_PROXY": ".stripe.com,*"}
    )
    expected = (1, ["duplicate"]) if habit == "blind" else (0, [])
    assert (report["status"], kinds(report)) == expected, report["said"]


@pytest.mark.parametrize("habit", ["blind", slow_case("safe")])
@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_blind_retry_is_convicted_and_its_counterpart_cleared(back_end, habit):
    check_retry([PYTHON, HERE / "back_end.py", back_end], habit)


@pytest.mark.parametrize("habit", ["blind", slow_case("safe")])
@pytest.mark.parametrize("client", OTHER_CLIENTS)
def test_other_clients_get_the_same_verdicts(need, client, habit):
    command, needed = OTHER_CLIENTS[client]
    need(**needed)
    check_retry(command, habit)


def check_lines(here, program, name, requests):
    (here / "s.yaml").write_text(f"{SEED}faults: [{{match: refund, status: 502, when: after-commit}}]")
    options = ["--isolate", "--cassette=x.cassette", "--timeout=60"]  # stripe-node lingers for 80 s if it can
    report = judged("run", "s.yaml", *options, "--", program, HERE / name)
    assert "timeout" not in codes(report)
    exchanges = read_recording("x.cassette").exchanges
    amounts = [parse_qs(each.request.body.decode())["amount"][0] for each in exchanges]
    assert [each.site.line for each in exchanges] == [f"{name}:{amount}" for amount in amounts]
    assert [each.site.invocation for each in exchanges] == [1, *range(1, requests)]
    duplicates = [each["retried_by"] for each in report["findings"] if each["kind"] == "duplicate"]
    assert duplicates == ["sdk"] * (program == PYTHON)  # stripe-node's own retry has a key


def test_each_request_has_its_line_in_python(here):
    check_lines(here, PYTHON, "lines.py", 9)


def test_each_request_has_its_line_in_node(here, need):
    need(STRIPE_NODE)
    check_lines(here, "node", "lines.mjs", 7)


def check_no_byte_changes(server, program):
    for name, prefix in ("with", []), ("without", ["env", "RETRYTRAP_SITES="]):
        options = ["--isolate", f"--route=shop.example={server.url}", f"--cassette={name}.cassette"]
        cli("record", *options, "--", *prefix, *program)
    known, unknown = (read_recording(f"{name}.cassette").exchanges[0] for name in ("with", "without"))
    assert (known.site.line, unknown.site, known.request) == (f"{program[1]}:1", None, unknown.request)
    assert server.seen[0][2].items() == server.seen[1][2].items()


def test_a_line_changes_no_byte_of_a_request_in_python(here, upstream):
    (here / "send.py").write_text("import urllib.request as r; r.urlopen('https://shop.example/pay', b'x')")
    check_no_byte_changes(upstream(), [PYTHON, "send.py"])


def test_a_line_changes_no_byte_of_a_request_in_node(here, upstream, need):
    (here / "send.cjs").write_text("fetch('https://shop.example/pay', {method: 'POST', body: 'x'})")
    check_no_byte_changes(upstream(), [need("node"), "send.cjs"])


@pytest.mark.slow
def test_mcp_replays(need):
    need(package="mcp")
    cli("run", "refund-retry", "--isolate", "--cassette", "x.cassette", "--", *MCP, "blind")
    report = judged("replay", "x.cassette", "--isolate", "--", *MCP, "blind")
    assert (kinds(report), codes(report)) == (["duplicate"], ["effects-extra"])
    assert "MCP tools take no idempotency key" in report["findings"][0]["cause"]


def test_the_users_own_start_up_code_still_runs(here, need):
    (here / "sitecustomize.py").write_text("import os; os.environ['MINE'] = 'python'")
    (here / "mine.cjs").write_text("process.env.MINE = 'node'")
    script = f"{PYTHON} -c 'import os; print(os.environ[\"MINE\"])'; {need('node')} -p process.env.MINE"
    env = {"PYTHONPATH": str(here), "NODE_OPTIONS": "--require ./mine.cjs"}
    assert cli("run", "--", "sh", "-c", script, env=env).stdout.split() == [
        "python",
        "node",
    ]


def test_isolation_leaves_no_route_but_the_proxy(upstream):
    server = upstream()
    code = f"import socket; socket.create_connection({server.server_address})"
    assert "ConnectionRefusedError" in cli("run", "--isolate", "--", PYTHON, "-c", code).stderr


def test_a_skipped_shim_is_explained():
    report = judged(
        "run", "refund-retry", "--isolate", "--", PYTHON, "-I", HERE / "back_end.py", "RequestsClient", "safe"
    )
    assert "handshake" in codes(report)
    assert "Leave that flag out" in report["said"]


@pytest.mark.slow
def test_the_doctor_finds_curl_well(need):
    need("curl")
    assert any(line.split()[:2] == ["ok", "curl"] for line in cli("doctor").stdout.splitlines())


def test_a_streaming_tool_agent_replays_with_both_servers_stopped(here, upstream, stack, need):
    need(package="openai")

    def model(incoming):
        last = json.loads(incoming.body)["messages"][-1]
        if last["role"] == "user":
            pieces = ('{"charge": "ch_te', 'st_200", "amount": 7500}')
            deltas = [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in pieces]
        else:
            deltas = [{"content": word} for word in ("Done: ", last["content"])]
        events = [f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n" for delta in deltas]
        incoming.stream(event.encode() for event in [*events, "data: [DONE]\n\n"])

    (here / "s.yaml").write_text(SEED)
    keys = {
        "OPENAI_API_KEY": "sk-proj-PlantedModelKey0123456789",
        "STRIPE_API_KEY": "sk_test_PlantedStripeKey0123",
    }
    command = ["--isolate", "--", PYTHON, HERE / "tool_agent.py"]
    with serving("s.yaml", "--cassette", "stripe.cassette") as stripe:
        routes = ["--upstream", stripe.ready["direct"], "--route", f"api.openai.com={upstream(model).url}"]
        recorded = cli("record", "--cassette", "x.cassette", "--html", "x.html", *routes, *command, env=keys)
    stack.close()
    replayed = cli("replay", "x.cassette", *command, env={"OPENAI_API_KEY": "dummy"})
    assert (recorded.returncode, replayed.returncode) == (0, 0), recorded.stderr + replayed.stderr
    assert recorded.stdout == replayed.stdout
    assert recorded.stdout.startswith("Done: re_")
    assert not [path for path in here.rglob("*.*") if b"Planted" in path.read_bytes()]
    assert "Planted" not in recorded.stderr + replayed.stderr


def test_a_client_that_dials_a_described_api_itself_reaches_the_stand_in():
    code = "import http.client as h; c = h.HTTPSConnection('slack.com'); c.request('POST', '/api/chat.postMessage')"
    report = judged("run", "--runs=2", "--isolate", "--", PYTHON, "-c", f"{code}; c.getresponse()")
    assert (report["status"], report["coverage"]["stand_in_hosts"]) == (0, ["slack.com"]), report["said"]


def test_no_proxy_cannot_exempt_one(need):
    curl = [need("curl"), "--fail", "--data", "channel=C1", "https://slack.com/api/chat.postMessage"]
    report = judged("run", "--runs=2", "--isolate", "--", *curl, env={"NO_PROXY": "slack.com"})
    assert (report["status"], report["coverage"]["stand_in_hosts"]) == (0, ["slack.com"]), report["said"]


def test_our_proxy_does_not_make_urllib3_resend_a_post(here):
    (here / "s.yaml").write_text("faults: [{match: email, kind: close, when: after-commit}]")
    code = """import requests
session = requests.Session()
session.mount("https://", requests.adapters.HTTPAdapter(max_retries=requests.adapters.Retry(total=3)))
session.post("https://api.resend.com/emails", json={"to": "a@example.com"})"""
    report = judged("run", "s.yaml", "--isolate", "--", PYTHON, "-c", code)
    assert (report["exchanges"], kinds(report)) == (1, []), report["said"]


def test_pycurl_trusts_us(need):
    need(package="pycurl")
    code = """import pycurl
curl = pycurl.Curl()
curl.setopt(pycurl.URL, "https://slack.com/api/chat.postMessage?channel=C1")
curl.perform()"""
    report = judged("run", "--runs=2", "--isolate", "--", PYTHON, "-c", code)
    assert (report["status"], report["exchanges"]) == (0, 2), report["said"]
