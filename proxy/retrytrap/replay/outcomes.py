"""What a recorded outcome shows that the upstream did, and how to reuse the outcome for a new request."""

from msgspec.structs import replace

from retrytrap.formats import jsonrpc
from retrytrap.model.faults import behaviour_of
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.providers import Providers
from retrytrap.providers.idempotency import KeyRules


def is_keyed_answer(outcome: Outcome, keys: KeyRules) -> bool:
    """Whether the answer was dictated by an earlier use of the idempotency key, so that the request did not run."""
    return bool((outcome.fault and outcome.fault.echo) or (outcome.answer and keys.gave(outcome.answer)))


def may_have_acted(exchange: Exchange, providers: Providers) -> bool:
    """Whether a write may have changed anything."""
    outcome = exchange.outcome
    if not outcome.sent or is_keyed_answer(outcome, providers.at(exchange.request).keys):
        return False
    return outcome.answer is None or not 400 <= outcome.answer.status < 500


def is_stored(outcome: Outcome, keys: KeyRules) -> bool:
    """Whether the API would now give this outcome to any retry under the same idempotency key."""
    fault, answer = outcome.fault, outcome.answer
    if fault and behaviour_of(fault).stored:
        return not fault.echo
    if answer is None or not outcome.sent:
        return False
    return keys.is_replayed(answer) if fault and fault.echo else keys.stores(answer)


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
    return replace(outcome, answer=answer, shown=shown, answered=None, ended=None, loose=())
