"""A run's free ports, and the address of its webhook endpoint."""

import re
from urllib.parse import urlsplit

from retrytrap.agent.services import PORT, WEBHOOK_PORT, Services, with_ports
from retrytrap.model.errors import InputError
from retrytrap.net.ports import FreePorts
from retrytrap.scenario.schema import Webhook


class RunPorts(FreePorts):
    def __init__(self, services: Services, webhook: Webhook | None) -> None:
        super().__init__()
        url = (webhook.url or f"http://127.0.0.1:${WEBHOOK_PORT}/webhook") if webhook else ""
        named = services.free_ports
        implied = [PORT] * bool(services.procfile) + [WEBHOOK_PORT] * (WEBHOOK_PORT in url)
        if unknown := {*re.findall(r":\$\{?(\w+)", url)} - {*named, *implied}:
            raise InputError(f"the webhook's URL names ${min(unknown)}. Add --free-port {min(unknown)}.")
        self.by_variable = {name: self.take() for name in named}
        # Unless told otherwise, a Procfile's web process takes the webhooks.
        if implied := [name for name in implied if name not in named]:
            self.by_variable |= dict.fromkeys(implied, self.take())
        self.webhook_url = with_ports(url, self.by_variable)
        # These are the ports on which a service is sure to listen.
        uses_port = services.procfile and re.search(rf"\$\{{?{PORT}\b", "\n".join(services.commands.values()))
        self.awaited = {name: self.by_variable[name] for name in (*named, *[PORT] * bool(uses_port))}

    @property
    def webhook_port(self) -> int | None:
        return urlsplit(self.webhook_url).port
