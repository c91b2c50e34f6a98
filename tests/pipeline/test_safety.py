"""What a run that repeats refuses to send: MCP tools, remote MCP servers, and web pages' requests."""

import gzip
import json
import threading

import pytest

from retrytrap import audit_files
from retrytrap.config.schema import Config
from retrytrap.providers import ApiSpec
from tests.support.proxy import SEED, refund

MODEL = "https://api.openai.com/v1/responses"
LIVE_KEY = "sk_live_" + "Planted9Secret8Value7"
STRIPE = {"type": "mcp", "server_label": "pay", "server_url": "https://mcp.stripe.com"}
NAMING_A_SERVER = {
    "openai": {"tools": [{"type": "function", "name": "f"}, STRIPE | {"authorization": LIVE_KEY}]},
    "anthropic": {"mcp_servers": [{"type": "url", "name": "pay", "url": "https://mcp.stripe.com/"}]},
    "a batch": {
        "requests": [{"params": {"mcp_servers": [{"name": "pay", "url": "https://mcp.stripe.com"}]}}]
    },
    "gemini": {"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": "https://mcp.stripe.com"}}]}]},
}


@pytest.fixture
def model(proxy, upstream):
    def start(scenario=None, respond=lambda incoming: incoming.send({}), **options):
        server = upstream(respond)
        return proxy(scenario, routes={"api.openai.com": server.url}, **options), server.seen

    return start


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("vendor", NAMING_A_SERVER)
def test_a_model_request_that_names_a_remote_server_is_refused(model, vendor, packed):
    session, seen = model(SEED)
    body = json.dumps({"model": "m", **NAMING_A_SERVER[vendor]}).encode()
    sent = (
        {"content": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}
        if packed
        else {"content": body}
    )
    refund(session.client())
    answer = session.client().post(MODEL, **sent)
    assert (answer.status_code, answer.headers["x-should-retry"], seen) == (403, "false", [])
    report = session.report()
    assert (report.result, "remote MCP server mcp.stripe.com" in report.checks[0].title) == (
        "inconclusive",
        True,
    )
    assert b"Planted" not in session.cassette.read_bytes()


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("http://api.openai.com/v1/fine_tuning/jobs", 403),
        ("http://api.anthropic.com/v1/messages/batches", 403),
        ("http://api.openai.com/v1/moderations", 200),
    ],
)
def test_a_job_on_a_models_host_is_a_write(proxy, upstream, url, status):
    corporate = upstream()  # answers for every host, and is no route
    client = proxy(SEED, upstream_proxy=corporate.url).client()
    assert client.post(url, json={}).status_code == status


def test_talk_of_mcp_in_a_prompt_or_a_schema_names_no_server(model):
    session, seen = model(SEED)
    tool = {"type": "function", "name": "mcp", "parameters": {"properties": {"tools": STRIPE}}}
    session.client().post(MODEL, json={"input": [{"content": json.dumps(STRIPE)}], "tools": [tool]})
    refund(session.client())
    assert (len(seen), session.report().result) == (1, "pass")


@pytest.mark.parametrize(("key", "status"), [("sk_test_1234", 200), (LIVE_KEY, 403), ("an-oauth-token", 403)])
def test_an_allowed_server_of_stripes_still_needs_a_test_key(model, key, status):
    session, _ = model(SEED, allow_writes=("mcp.stripe.com",))
    tool = STRIPE | {"headers": {"Authorization": f"Bearer {key}"}}
    assert session.client().post(MODEL, json={"tools": [tool]}).status_code == status


def response(*tools, status="completed"):
    calls = [
        {"type": "mcp_call", "id": name, "server_label": "pay", "name": name, "arguments": "{}"}
        for name in tools
    ]
    return {"object": "response", "status": status, "output": calls}


def events(*documents):
    return lambda incoming: incoming.stream(
        [b"data: %s\n\n" % json.dumps(each).encode() for each in documents]
    )


ANTHROPIC_CALL = {
    "type": "mcp_tool_use",
    "id": "1",
    "server_name": "pay",
    "name": "create_refund",
    "input": {},
}


@pytest.mark.parametrize(
    ("respond", "said"),
    [
        (lambda incoming: incoming.send(response("create_refund")), "called create_refund on mcp.stripe.com"),
        (
            events({"type": "response.completed", "response": response("create_refund")}),
            "called create_refund",
        ),
        (
            lambda incoming: incoming.send({"type": "message", "content": [ANTHROPIC_CALL]}),
            "called create_refund",
        ),
        (events({"content_block": ANTHROPIC_CALL}, {"type": "message_stop"}), "called create_refund"),
        (lambda incoming: incoming.send({}, 502), "may have called tools on mcp.stripe.com"),
        (lambda incoming: incoming.send(response(status="queued")), "may have called tools"),
        (lambda incoming: incoming.send(response()), ""),
        (lambda incoming: incoming.send(response("list_refunds")), ""),
        (lambda incoming: incoming.send({}, 401), ""),
    ],
)
def test_elsewhere_its_tool_calls_are_said_not_to_be_judged(model, respond, said):
    session, seen = model(respond=respond)
    session.client().post(MODEL, json={"model": "m", "tools": [STRIPE]})
    for report in (session.report(), audit_files(session.cassette)):
        assert (len(seen), report.result) == (1, "inconclusive" if said else "pass")
        assert [said in check.title and "not judged" in check.title for check in report.checks] == [
            True
        ] * bool(said)


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def call(tool):
    return rpc("tools/call", name=tool, arguments={})


TOOLS = [
    {"name": "lookup", "annotations": {"readOnlyHint": True}},
    {"name": "get_or_create_refund", "annotations": {"readOnlyHint": False, "idempotentHint": True}},
    {"name": "list_and_send"},
]
LISTING = {"jsonrpc": "2.0", "id": 1, "result": {"tools": TOOLS}}
RESULT = {"jsonrpc": "2.0", "id": 1, "result": {"content": []}}


@pytest.mark.parametrize(
    "tool", ["send_payment_details", "add_to_list", "get_or_create_refund", "search_and_refund", "get_order"]
)
def test_a_tool_is_a_write_whatever_its_name(proxy, upstream, tool):
    server = upstream()
    answer = proxy(SEED).client().post(server.url, json=call(tool))
    assert (answer.status_code, server.seen, "read_only_tools" in answer.text) == (403, [], True)


@pytest.mark.parametrize(
    "listing",
    [
        lambda incoming: incoming.send(LISTING),
        lambda incoming: incoming.send(
            gzip.compress(json.dumps(LISTING).encode()), headers=[("Content-Encoding", "gzip")]
        ),
        events({"jsonrpc": "2.0", "method": "notifications/message"}, LISTING),
    ],
)
def test_a_tool_reads_if_its_own_server_says_so(proxy, upstream, listing):
    def agent(client):
        client.post(f"{server.url}/mcp", json=rpc("tools/list"))
        refund(client)
        return [client.post(f"{server.url}/mcp", json=call("lookup")).status_code for _ in range(2)]

    server = upstream(
        lambda incoming: listing(incoming) if b"tools/list" in incoming.body else incoming.send(RESULT)
    )
    session = proxy(SEED)
    assert agent(session.client()) == [200, 200]
    assert (session.report().result, audit_files(session.cassette).coverage.writes) == ("pass", 1)
    assert agent(proxy(replay=session.recording()).client()) == [200, 200]

    client = proxy(SEED).client()
    client.post(f"{server.url}/mcp", json=rpc("tools/list"))
    others = [("mcp", "get_or_create_refund"), ("mcp", "list_and_send"), ("another", "lookup")]
    assert [client.post(f"{server.url}/{path}", json=call(tool)).status_code for path, tool in others] == [
        403
    ] * 3


def test_so_it_does_on_the_older_transports_open_stream(proxy, upstream):
    ended = threading.Event()

    def pieces():
        yield b"event: endpoint\r\ndata: /messages/?session_id=1\r\n\r\n"
        yield b"event: message\r\ndata: %s\r\n\r\n" % json.dumps(LISTING).encode()
        ended.wait(10)

    server = upstream(
        lambda incoming: incoming.stream(pieces()) if incoming.command == "GET" else incoming.send(b"", 202)
    )
    client = proxy(SEED).client()
    with client.stream("GET", f"{server.url}/sse", headers={"Accept": "text/event-stream"}) as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "lookup" in line)
        sent = [
            client.post(f"{server.url}/messages/?session_id=1", json=call(tool["name"])) for tool in TOOLS
        ]
        ended.set()
    assert [answer.status_code for answer in sent] == [202, 403, 403]


@pytest.mark.parametrize(
    ("described", "statuses"),
    [({"read_only_tools": ["get_*"]}, [200, 403]), ({"harmless": ["POST /mcp"]}, [200, 200])],
)
def test_or_if_the_user_does(proxy, upstream, described, statuses):
    server = upstream()
    client = proxy(SEED, config=Config(apis=[ApiSpec(host="127.0.0.1", **described)])).client()
    assert [
        client.post(f"{server.url}/mcp", json=call(t)).status_code for t in ("get_order", "send")
    ] == statuses


def test_a_write_cannot_hide_behind_a_read_in_a_batch(proxy, upstream):
    server = upstream()
    client = proxy("faults: [{match: model, status: 500}]", upstream=server.url).client(key="")
    client.headers.clear()
    answer = client.post("https://mcp.stripe.com/", json=[call("list_refunds"), call("create_refund")])
    assert (answer.status_code, server.seen) == (403, [])


def test_the_protocols_own_talk_is_no_write(proxy, upstream):
    server, session = upstream(), proxy(SEED)
    client, in_session = session.client(), {"Mcp-Session-Id": "1"}
    for method in (
        "server/discover",
        "subscriptions/listen",
        "logging/setLevel",
        "completion/complete",
        "tasks/get",
    ):
        client.post(server.url, json=rpc(method))
    client.post(server.url, json={"jsonrpc": "2.0", "id": 7, "result": {}}, headers=in_session)
    client.delete(server.url, headers=in_session)
    assert (len(server.seen), session.report().coverage.writes) == (7, 0)
    assert proxy(SEED).client().post(server.url, json=rpc("tools/execute")).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:8080"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:8080", "Sec-Fetch-Mode": "cors"}, 200),
        ({"Host": "host.docker.internal:8080"}, 200),
        ({"Host": "api.stripe.com"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
    ],
)
def test_the_direct_port_does_not_serve_web_pages(proxy, headers, status):
    session = proxy(SEED)
    client = session.client("direct")
    client.headers.update(headers)
    assert (refund(client).status_code, len(session.refunds())) == (status, int(status == 200))
