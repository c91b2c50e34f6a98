"""Small programs to measure against: `server PORT [PEM]`, and `parse CASSETTE`."""

import ssl
import sys

import msgspec

from retrytrap.cassette import frames
from retrytrap.formats.forms import parse_form
from retrytrap.model.recording import Exchange, Outcome


def server(port, pem=None):
    """With a certificate it is the upstream. Without, it is the bare handler, which does no work at all."""
    from aiohttp import web

    from tests.benchmarks.traffic import answer, answer_headers, model_answer

    fixed = answer(0), answer_headers(0)

    async def handle(request):
        sent = await request.read()
        body, headers = (answer(n := int(sent[-7:])), answer_headers(n)) if pem else fixed
        return web.Response(body=body, headers=headers)

    async def complete(request):
        turn = (await request.read()).count(b'"role": "tool"')
        return web.Response(body=model_answer(turn), content_type="application/json")

    context = pem and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if context:
        context.load_cert_chain(pem)
    app = web.Application()
    app.router.add_post("/v1/refunds", handle)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=int(port), ssl_context=context, access_log=None, print=None)


def parse(path):
    """Unpacks every record, and parses every form and answer, with the audit's own parsers. It keeps nothing."""
    request_of, outcome_of = (msgspec.msgpack.Decoder(kind).decode for kind in (Exchange, Outcome))
    requests, outcomes = int(frames.FrameKind.REQUEST), int(frames.FrameKind.OUTCOME)
    with open(path, "rb", buffering=2**18) as file:
        for kind, _, _, payload in frames.scan(file, len(frames.PREAMBLE), 2**62):
            if kind == requests:
                parse_form(request_of(payload).request.body.decode())
            elif kind == outcomes:
                msgspec.json.decode(outcome_of(payload).answer.body)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
