"""A session in this process, and clients that reach it over real sockets and TLS."""

import contextlib
import ssl

import httpx

from retrytrap.cassette.reader import read_cassette
from retrytrap.config.schema import Config
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.loops import BackgroundSession
from retrytrap.run.options import Options
from retrytrap.scenario.load import parse_scenario

STRIPE = "https://api.stripe.com"
SEED = "seed: {charges: [{id: ch_test_200, payment_intent: pi_test_200, amount: 20000}]}\n"
REFUND = {"charge": "ch_test_200", "amount": "7500"}
TRANSPORTS = ["HTTP/1.1", "HTTP/2", "direct"]


class Proxy(BackgroundSession):
    def __init__(self, scenario, cassette, **options):
        parsed = None if scenario is None else parse_scenario(scenario, "test.yaml", Config())
        super().__init__(Options(**options), parsed, cassette)
        self.cassette = cassette
        self._clients = contextlib.ExitStack()

    def __exit__(self, *error):
        self._clients.close()
        super().__exit__(*error)

    def client(self, transport="HTTP/1.1", key="sk_test_1234567890", trust=None, **options):
        def check_protocol(response):
            assert (
                response.http_version == transport.replace("direct", "HTTP/1.1")
                or response.url.scheme == "http"
            )

        options = {"headers": {"Authorization": f"Bearer {key}"}, "timeout": 20, "trust_env": False} | options
        options["verify"] = ssl.create_default_context(cafile=trust or self.listeners.ca)
        if transport == "HTTP/2":
            # httpx would offer HTTP/1.1 first, and quietly get it.
            options["verify"].set_alpn_protocols(["h2"])
            options["verify"].set_alpn_protocols = lambda protocols: None
        if transport == "direct":
            options["base_url"] = self.listeners.direct_url
        else:
            options |= {"base_url": STRIPE, "proxy": self.listeners.proxy_url, "http2": transport == "HTTP/2"}
        return self._clients.enter_context(
            httpx.Client(event_hooks={"response": [check_protocol]}, **options)
        )

    def recording(self):
        self.close_session()
        return read_cassette(self.cassette)

    def report(self):
        self.close_session()
        return report_of_runs([self.listeners.session.judge().verdict])

    def refunds(self):
        return self.call(lambda: self.listeners.session.twin.objects("refund"))


def refund(client, key="", **options):
    return client.post("/v1/refunds", data=REFUND, headers={"Idempotency-Key": key} if key else {}, **options)
