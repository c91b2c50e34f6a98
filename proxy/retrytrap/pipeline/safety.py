"""What a run that can cause repeats may send to the outside."""

import fnmatch
from collections.abc import Collection
from dataclasses import dataclass

from retrytrap.model.http import Request
from retrytrap.model.recording import Problem
from retrytrap.providers import is_model_api
from retrytrap.providers.mcp.remote_tools import Server, servers_in
from retrytrap.providers.requests import ApiRequest
from retrytrap.providers.stripe.hosts import is_stripe
from retrytrap.redact import credential_of, stripe_mode


def names(patterns: Collection[str], request: Request) -> bool:
    """Whether a pattern, with or without a port, names the request's host."""
    spellings = (request.host, request.authority, f"{request.host}:{request.effective_port}")
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in spellings)


@dataclass
class Safety:
    repeats: bool = False  # the run has a fault, a seed, a rerun, copies or several runs
    routed: Collection[str] = ()
    allowed: Collection[str] = ()  # hosts whose writes the user lets be repeated

    def objection(self, request: Request, call: ApiRequest, stored_call: ApiRequest) -> Problem | None:
        """`stored_call` is read from the body as it is stored: decompressed, and safe to quote."""
        if not self.repeats:
            return None
        for server in servers_in(stored_call.params):
            if problem := self._objection_to_server(server):
                return problem
        if is_stripe(request.host):
            return _objection_to_credential(credential_of(request), write=call.write)
        allowed = names(self.routed, request) or names(self.allowed, request)
        if not call.write or call.repeatable or is_model_api(request) or allowed:
            return None
        host = request.authority
        text = (
            f"a write to {host} was not sent, because this run can make the agent repeat it."
            f" Send it to a stand-in with --route {host}=URL, or allow it with --allow-writes {host}."
        )
        if call.mcp and (tool := stored_call.params.get("name")):
            text += f" If the tool {tool} only reads, name it in `read_only_tools`."
        return Problem("refused", text)

    def _objection_to_server(self, server: Server) -> Problem | None:
        """A route is no help here, since it is the vendor who dials the server."""
        if names(self.allowed, Request(method="POST", host=server.host, path="")):
            return _objection_to_credential(server.credential, write=True) if is_stripe(server.host) else None
        return Problem(
            "refused",
            f"a model request that names the remote MCP server {server.host} was not sent. The vendor would call"
            " its tools out of our sight, and this run can make the agent repeat the request. Have the agent"
            f" connect to the server itself, or allow it with --allow-writes {server.host}.",
        )


def _objection_to_credential(credential: str, *, write: bool) -> Problem | None:
    mode = stripe_mode(credential)
    if mode == "test" or not (credential or write):
        return None
    what = "a live Stripe key" if mode == "live" else "a Stripe credential that is not a test key"
    return Problem(
        "live-key",
        f"a request with {what} was not sent, because this run can cause repeats, and on a live account"
        " those are real. Use a test key (sk_test_ or rk_test_), or --upstream twin.",
    )
