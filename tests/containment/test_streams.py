"""WebSocket and gRPC cannot be judged: they pass unharmed under `record`, and are refused in a search."""

import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.containment.ways_out import titles
from tests.support.command import judged

WEBSOCKET = """
import sys
from websockets.sync.client import connect
try:
    with connect(sys.argv[1]) as link:
        link.send("refund")
        print("heard", link.recv())
except Exception as error:
    print(repr(error))
"""
GRPC = """
import sys, grpc
scheme, _, place = sys.argv[1].partition("://")
roots = grpc.ssl_channel_credentials(open("authority.pem", "rb").read())
with grpc.secure_channel(place, roots) if scheme == "grpcs" else grpc.insecure_channel(place) as channel:
    try:
        print("heard", *(each.decode() for each in channel.stream_stream("/shop/Refund")(iter([b"refund"]), 20)))
    except grpc.RpcError as error:
        print(error.code())
"""


def serve_websocket(stack, certificate, seen):
    from websockets.sync.server import serve

    def echo(link):
        for message in link:
            seen.append(message)
            link.send(message)

    if context := certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
        certificate.configure_cert(context)
    server = stack.enter_context(serve(echo, "127.0.0.1", 0, ssl=context))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.socket.getsockname()[1]


def serve_grpc(stack, certificate, seen):
    import grpc

    def echo(messages, context):
        for message in messages:
            seen.append(message.decode())
            yield message

    handler = grpc.method_handlers_generic_handler(
        "shop", {"Refund": grpc.stream_stream_rpc_method_handler(echo)}
    )
    server = grpc.server(ThreadPoolExecutor(), [handler])
    if certificate:
        pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, 0)
    return port


@pytest.mark.parametrize("scheme", ["ws", "wss", "grpc", "grpcs"])
def test_it_passes_once_or_not_at_all_and_the_report_says_which(need, here, stack, monkeypatch, scheme):
    is_grpc, authority, seen = scheme.startswith("grpc"), trustme.CA(), []
    need(package="grpc" if is_grpc else "websockets")
    monkeypatch.delenv("https_proxy")
    authority.cert_pem.write_to_path(here / "authority.pem")
    certificate = authority.issue_cert("127.0.0.1") if scheme in ("wss", "grpcs") else None
    place = f"127.0.0.1:{(serve_grpc if is_grpc else serve_websocket)(stack, certificate, seen)}"
    agent = [
        "--upstream-ca=authority.pem",
        "--",
        sys.executable,
        "-c",
        GRPC if is_grpc else WEBSOCKET,
        f"{scheme}://{place}",
    ]

    searched = judged("explore", *agent)
    assert (searched["status"], seen) == (3, []) and f"--allow-connect {place}" in searched["said"]
    recorded = judged("record", *agent)
    assert seen == ["refund"] and "heard refund" in recorded["said"], recorded["said"]
    assert any("not judged" in title and place in title for title in titles(recorded, "unrecorded"))
    monkeypatch.setenv("SSL_CERT_FILE", str(here / "authority.pem"))
    allowed = judged("run", "--isolate", "--allow-connect", place, *agent)
    assert seen == ["refund"] * 2 and "heard refund" in allowed["said"], allowed["said"]
