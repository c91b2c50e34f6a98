"""What a recorded outcome says of the upstream, and how it is told again."""

from msgspec.structs import replace

from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.replay import jsonrpc


def is_keyed_answer(outcome: Outcome) -> bool:
    """Whether the outcome came of a key's earlier use, and not of running the request."""
    if outcome.fault and outcome.fault.echo:
        return True
    answer = outcome.answer
    if answer is None:
        return False
    if answer.status in (400, 409):
        return b'"idempotency_error"' in answer.body or b'"idempotency_key_in_use"' in answer.body
    return answer.header("idempotent-replayed") == "true"


def may_have_acted(outcome: Outcome) -> bool:
    """Whether a write with this outcome may have changed anything."""
    if not outcome.sent or is_keyed_answer(outcome):
        return False
    return outcome.answer is None or not 400 <= outcome.answer.status < 500


def is_stored(outcome: Outcome) -> bool:
    """Whether the request's key now holds this outcome."""
    if outcome.fault and outcome.fault.kind == "stored-500":
        return not outcome.fault.echo
    answer = outcome.answer
    if answer is None or not outcome.sent:
        return False
    if is_keyed_answer(outcome):
        return answer.header("idempotent-replayed") == "true"
    if answer.status < 400 or answer.status in (402, 500):
        return True
    # Stripe marks the refusals that came once execution had begun. Other errors are a gateway's.
    return answer.status in (400, 404) and answer.header("stripe-should-retry") == "false"


def is_late(outcome: Outcome) -> bool:
    """Whether the upstream finished only after the agent had stopped waiting."""
    return bool(outcome.answered and outcome.ended and outcome.answered > outcome.ended)


def finished(exchange: Exchange) -> float:
    """When the upstream was done with it."""
    return exchange.outcome.answered or exchange.outcome.ended or exchange.started


def latency(exchange: Exchange) -> float:
    """Seconds until the answer began."""
    outcome = exchange.outcome
    ended = outcome.ended or outcome.answered or exchange.started
    response = outcome.shown or outcome.answer
    streaming = response.chunks[-1][0] if response and response.chunks else 0.0
    return max(ended - exchange.started - streaming, 0.0)


def readdressed(outcome: Outcome, recorded: Request, request: Request) -> Outcome:
    """A copy of the outcome for a new request: with no times, and with that request's key and ids."""
    ids = jsonrpc.new_ids(recorded, request)
    key = request.header("idempotency-key")

    def again(response: Response | None) -> Response | None:
        if response is None:
            return None
        headers = [(n, key if key and n.lower() == "idempotency-key" else v) for n, v in response.headers]
        response = replace(response, headers=headers)
        return jsonrpc.with_ids(response, ids) if ids else response

    answer, shown = again(outcome.answer), again(outcome.shown)
    return replace(outcome, answer=answer, shown=shown, answered=None, ended=None)
