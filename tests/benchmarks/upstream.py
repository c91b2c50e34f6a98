"""The server behind the benchmarks. Its arguments are `PORT [PEM]`."""

import ssl
import sys

from aiohttp import web

from tests.benchmarks.traffic import answer, answer_headers, model_answer


def server(port, pem=None):
    """With a certificate each refund gets its own answer. Without, they all get the same, at no cost."""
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


if __name__ == "__main__":
    server(*sys.argv[1:])
