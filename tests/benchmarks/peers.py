"""Small programs to measure against: `server PORT [PEM]`, and `parse CASSETTE`."""

import json
import ssl
import sys
from urllib.parse import parse_qsl

import msgpack

from retrytrap.cassette import frames


def server(port, pem=None):
    """With a certificate it is the upstream. Without, it is the bare handler, which does no work at all."""
    from aiohttp import web

    from tests.benchmarks.traffic import answer, answer_headers

    fixed = answer(0), answer_headers(0)

    async def handle(request):
        sent = await request.read()
        body, headers = (answer(n := int(sent[-7:])), answer_headers(n)) if pem else fixed
        return web.Response(body=body, headers=headers)

    context = pem and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if context:
        context.load_cert_chain(pem)
    app = web.Application()
    app.router.add_post("/v1/refunds", handle)
    web.run_app(app, host="127.0.0.1", port=int(port), ssl_context=context, access_log=None, print=None)


def parse(path):
    """Unpacks every record, and parses every form and answer. It keeps nothing."""
    with open(path, "rb", buffering=2**18) as file:
        for kind, _, _, payload in frames.scan(file, len(frames.PREAMBLE), 2**62):
            record = msgpack.unpackb(payload)
            if kind == frames.FrameKind.REQUEST:
                parse_qsl(record["request"].get("body", b"").decode())
            elif kind == frames.FrameKind.OUTCOME:
                json.loads(record["answer"]["body"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
