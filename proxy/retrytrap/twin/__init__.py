"""The twin: a deterministic Stripe that runs in process.

A request goes through these files, in this order:

    api          checks the API key and the account; `mcp` first turns a tool call into a request
    idempotency  answers a repeated key, without running the request again
    routing      finds the handler, and has `params` check the parameters
    resources/   Stripe's rules, which read and change the `world` within one transaction
    render       turns the objects into an answer, which `shapes` makes whole

Resources react to each other through `events`, and act as time passes through `timers`. Before the first request,
`seed` fills the world. After each, `books` reads what money it moved.

A verdict is only as good as the twin, so it never guesses: what it does not model raises Unsupported, which
makes the run inconclusive. It imports no provider, so that it and the auditor cannot share a mistake.
"""

from retrytrap.twin.api import Twin

__all__ = ["Twin"]
