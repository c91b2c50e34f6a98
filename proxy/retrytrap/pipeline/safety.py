"""What a run that can cause repeats may send to the outside."""

import fnmatch
from collections.abc import Collection
from dataclasses import dataclass

from retrytrap.model import Problem, Request, is_stripe
from retrytrap.profiles import Call, is_model_api
from retrytrap.redact import credential_of, stripe_mode


def names(patterns: Collection[str], request: Request) -> bool:
    """Whether a pattern, with or without a port, names the request's host."""
    spellings = (request.host, request.authority, f"{request.host}:{request.effective_port}")
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in spellings)


@dataclass
class Safety:
    repeats: bool = False  # the run has a fault, a seed, a rerun, copies or several runs
    writable_hosts: Collection[str] = ()  # routed, or allowed by name

    def objection(self, request: Request, call: Call) -> Problem | None:
        if not self.repeats:
            return None
        if is_stripe(request.host):
            return _objection_to_credential(request, call)
        if not call.write or is_model_api(request) or names(self.writable_hosts, request):
            return None
        host = request.authority
        return Problem(
            "refused",
            f"a write to {host} was not sent, because this run can make the agent repeat it."
            f" Send it to a stand-in with --route {host}=URL, or allow it with --allow-writes {host}.",
        )


def _objection_to_credential(request: Request, call: Call) -> Problem | None:
    credential = credential_of(request)
    mode = stripe_mode(credential)
    if mode == "test" or not (credential or call.write):
        return None
    what = "a live Stripe key" if mode == "live" else "a Stripe credential that is not a test key"
    return Problem(
        "live-key",
        f"a request with {what} was not sent, because this run can cause repeats, and on a live account"
        " those are real. Use a test key (sk_test_ or rk_test_), or --upstream twin.",
    )
