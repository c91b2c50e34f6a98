"""Where mitmproxy and aiohttp, left alone, would forward, resend, alter or lose something."""

import gzip
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from retrytrap.model.http import MAX_BODY
from retrytrap.net import proxy as net_proxy
from retrytrap.pipeline.recorder import Recorder
from retrytrap.redact import Redactor
from tests.support.proxy import SEED, TRANSPORTS, refund
from tests.support.upstream import splice, until

every_door = pytest.mark.parametrize("transport", TRANSPORTS)


def explode(*_):
    raise RuntimeError("planted")


def raw(session, data):
    with socket.create_connection(("127.0.0.1", session.listeners.ports[0]), timeout=10) as connection:
        connection.sendall(data)
        return connection.recv(65536)


@every_door
def test_bytes_pass_untouched_both_ways(proxy, upstream, transport):
    packed = gzip.compress(b'{"id": "re_1"}')
    headers = [
        ("Content-Encoding", "gzip"),
        ("Set-Cookie", "a=1"),
        ("Set-Cookie", "b=2"),
        ("Location", "/other"),
    ]
    server = upstream(lambda incoming: incoming.send(packed, 302, headers))
    client = proxy(upstream=f"{server.url}/prefix/").client(transport)
    client.headers.clear()
    for _ in range(2):
        sent = [("X-Two", "1"), ("x-two", "2"), ("Authorization", "Bearer sk_live_abcdef123456")]
        with client.stream("POST", "/v1/a%2Fb?x=%5B1%5D&y=a+b", content=b"\xff\x00", headers=sent) as answer:
            assert (answer.status_code, b"".join(answer.iter_raw())) == (302, packed)
            assert answer.headers.get_list("set-cookie") == ["a=1", "b=2"]
        client.cookies.clear()
    assert len(server.seen) == 2
    _, path, headers, body = server.seen[1]
    assert (path, body, headers.get_all("x-two")) == (
        "/prefix/v1/a%2Fb?x=%5B1%5D&y=a+b",
        b"\xff\x00",
        ["1", "2"],
    )
    assert {name.lower() for name in headers} == {"host", "x-two", "authorization", "content-length"}
    assert headers["authorization"] == "Bearer sk_live_abcdef123456"


@every_door
@pytest.mark.parametrize(
    ("owner", "name"), [(Redactor, "request"), (Recorder, "synced"), (net_proxy, "request_of")]
)
def test_nothing_is_forwarded_when_our_own_code_raises(proxy, upstream, monkeypatch, transport, owner, name):
    if transport == "direct" and owner is net_proxy:
        owner, name = Recorder, "begin"
    server = upstream()
    session = proxy(upstream=server.url)
    monkeypatch.setattr(owner, name, explode)
    answer = refund(session.client(transport))
    assert (answer.status_code, answer.headers["stripe-should-retry"], server.seen) == (500, "false", [])
    assert session.report().exit_status == 2


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
def test_a_request_is_sent_once_when_the_upstream_hangs_up(proxy, upstream, method):
    server = upstream(lambda incoming: incoming.send({}) if incoming.path == "/warm" else incoming.hang_up())
    session = proxy(upstream=server.url)
    client = session.client()
    client.get("/warm")
    with pytest.raises(httpx.TransportError):  # and no 502 is invented
        client.request(method, "/v1/refunds")
    outcome = session.recording().exchanges[1].outcome
    assert (len(server.seen), outcome.sent, outcome.answer, outcome.delivered) == (2, True, None, False)


@every_door
def test_the_answer_is_kept_when_the_agent_has_hung_up(proxy, upstream, transport):
    gone = threading.Event()
    server = upstream(lambda incoming: gone.wait(20) and incoming.send({"id": "re_1"}))
    session = proxy(upstream=server.url)
    with pytest.raises(httpx.ReadTimeout):
        refund(client := session.client(transport), timeout=httpx.Timeout(20, read=0.5))
    client.close()
    until(
        lambda: (
            server.seen and not any(a.client.listening() for a in session.listeners.session.pipeline._serving)
        )
    )
    gone.set()
    outcome = session.recording().exchanges[0].outcome
    assert (outcome.answer.json(), outcome.delivered) == ({"id": "re_1"}, False)


def test_a_write_is_on_disk_before_it_is_forwarded(proxy, upstream):
    server = upstream(
        lambda incoming: incoming.send({"on disk": b"amount=7500" in session.cassette.read_bytes()})
    )
    session = proxy(upstream=server.url)
    assert refund(session.client()).json() == {"on disk": True}


def test_connect_dials_nothing_and_tunnels_no_other_protocol(proxy):
    session = proxy(upstream="live")
    with socket.create_server(("127.0.0.1", 0)) as origin:
        origin.settimeout(0.3)
        with socket.create_connection(("127.0.0.1", session.listeners.ports[0]), timeout=10) as connection:
            connection.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % origin.getsockname()[1])
            assert b" 200 " in connection.recv(1000)
            connection.sendall(b"\x00\x01 not http \x02\r\n\r\n")
            with pytest.raises(TimeoutError):
                origin.accept()


def test_plain_http_through_connect_is_recorded(proxy, upstream):
    server, session = upstream(), proxy(upstream="live")
    with socket.create_connection(("127.0.0.1", session.listeners.ports[0]), timeout=10) as connection:
        connection.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % server.server_port)
        connection.recv(1000)
        connection.sendall(b"GET /x HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n" % server.server_port)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
    assert [exchange.request.url for exchange in session.recording().exchanges] == [f"{server.url}/x"]


@pytest.mark.parametrize("url", ["https://API.Stripe.com.", "http://api.stripe.com"])
def test_no_spelling_of_stripes_host_escapes_the_twin(proxy, url):
    session = proxy(SEED)
    context = ssl.create_default_context(cafile=session.listeners.ca)
    context.check_hostname = False
    with httpx.Client(proxy=session.listeners.proxy_url, verify=context, auth=("sk_test_1", "")) as client:
        assert client.get(f"{url}/v1/charges/ch_test_200").json()["amount"] == 20000


def test_two_sessions_in_one_process_do_not_cross(proxy):
    sessions = [proxy(SEED), proxy(SEED)]
    clients = [session.client() for session in sessions]
    for client in (clients[0], clients[1], clients[0]):
        refund(client)
    assert [len(session.refunds()) for session in sessions] == [2, 1]


def test_the_ports_are_on_loopback_and_closed_afterwards(proxy, stack):
    session = proxy()
    assert session.listeners.proxy_url.startswith("http://127.0.0.1:")
    stack.close()
    for port in session.listeners.ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_first_runs_at_once_share_one_private_authority(tmp_path, monkeypatch):
    monkeypatch.setenv("RETRYTRAP_HOME", str(tmp_path))
    code = "from retrytrap.net.proxy import ensure_ca; print(ensure_ca().read_text())"
    with ThreadPoolExecutor() as pool:
        assert (
            len(set(pool.map(lambda _: subprocess.check_output([sys.executable, "-c", code]), range(3)))) == 1
        )
    assert (tmp_path / "ca" / "mitmproxy-ca.pem").stat().st_mode & 0o777 == 0o600


def test_a_body_past_the_limit_is_refused_before_it_is_read(proxy, upstream):
    server = upstream()
    session = proxy(upstream=server.url)
    head = (
        b"POST http://api.stripe.com/v1/files HTTP/1.1\r\nHost: api.stripe.com\r\nContent-Length: %d\r\n\r\n"
    )
    assert raw(session, head % (MAX_BODY + 1)).split()[1] in (b"403", b"413")
    until(lambda: session.listeners.session.recorder.exchanges)
    assert (server.seen, session.report().result) == ([], "inconclusive")


def test_an_upstream_is_verified_and_a_private_authority_can_be_named(proxy, upstream, tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = upstream(ca=ca)
    untrusting = proxy(upstream=server.url)
    with pytest.raises(httpx.TransportError):
        refund(untrusting.client())
    assert "--upstream-ca" in untrusting.report().checks[0].title
    assert refund(proxy(upstream=server.url, upstream_ca=tmp_path / "ca.pem").client()).status_code == 200
    assert len(server.seen) == 1


@pytest.mark.parametrize("tunnels", [(), ("*.example.test",)])
def test_a_corporate_proxy_is_used_and_a_tunnel_is_left_alone(
    proxy, upstream, tmp_path, monkeypatch, tunnels
):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(pem := tmp_path / "ca.pem")
    server = upstream(ca=ca)

    def connect(incoming):
        incoming.begin(200, [])
        with socket.create_connection(server.server_address) as onward:
            splice(incoming.connection, onward)
        incoming.hang_up()

    corporate = upstream(connect)
    monkeypatch.setenv("https_proxy", corporate.url.replace("//", "//user:pass@"))
    session = proxy(upstream="live", upstream_ca=pem, tunnels=tunnels)
    assert session.client(trust=pem if tunnels else None).get("https://api.example.test/x").json() == {
        "id": "re_1"
    }
    [(_, target, headers, _)] = corporate.seen
    assert (target, headers["Proxy-Authorization"]) == ("api.example.test:443", "Basic dXNlcjpwYXNz")
    recording = session.recording()
    assert (len(recording.exchanges), [note.kind for note in recording.notes]) == (
        (0, ["tunnel"]) if tunnels else (1, [])
    )


def test_a_websocket_passes_through_and_is_noted(proxy, upstream):
    def greet(incoming):
        incoming.begin(
            101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", "x")]
        )
        incoming.wfile.write(b"\x81\x05hello")
        incoming.rfile.read(1)

    server, session = upstream(greet), proxy(upstream="live")
    upgrade = (
        "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a2V5"
    )
    with socket.create_connection(("127.0.0.1", session.listeners.ports[0]), timeout=10) as connection:
        connection.sendall(f"GET {server.url}/ws HTTP/1.1\r\nHost: 127.0.0.1\r\n{upgrade}\r\n\r\n".encode())
        received = b""
        while b"hello" not in received:
            received += connection.recv(1000) or pytest.fail(repr(received))
    assert [note.kind for note in session.recording().notes] == ["websocket"]


def test_a_client_that_refuses_our_certificate_is_explained(proxy):
    session = proxy(SEED)
    with pytest.raises(httpx.ConnectError):
        httpx.get("https://api.stripe.com/v1/balance", proxy=session.listeners.proxy_url, trust_env=False)
    until(lambda: b"api.stripe.com:443" in session.cassette.read_bytes())
    report = session.report()
    assert (report.result, report.checks[0].code) == ("inconclusive", "handshake")


def test_a_token_guards_both_listeners(proxy):
    session = proxy(SEED, token="a-token-of-some-length")
    assert raw(session, b"CONNECT api.stripe.com:443 HTTP/1.1\r\n\r\n").split()[1] == b"407"
    assert httpx.get(f"http://127.0.0.1:{session.listeners.ports[1]}/v1/balance").status_code == 403
    assert [refund(session.client(transport)).status_code for transport in ("HTTP/1.1", "direct")] == [
        200,
        200,
    ]
    assert b"a-token-of" not in session.cassette.read_bytes()
