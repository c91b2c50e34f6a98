"""The request whose failure is likely to have stopped an agent that met no fault."""

from msgspec.structs import replace

from retrytrap.audit.explain import steps_of
from retrytrap.formats.json import dig, outline_of
from retrytrap.model.recording import Exchange, Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.providers.operations import MODEL

_MOST_SEARCHED = 50
_MODEL_FAILED = "Check the model's key and address, or add --model to answer model calls from a recording."


def with_failed_exchange(check: Check, recording: Recording, providers: Providers) -> Check:
    """Adds the last one, if any failed, and what its answer said."""
    count = len(recording.exchanges)
    latest = (recording.exchanges[at] for at in reversed(range(max(count - _MOST_SEARCHED, 0), count)))
    if not (failed := next(filter(_has_failed, providers.judged(latest)), None)):
        return check
    outcome = failed.outcome
    message = dig(outline_of(outcome.seen), "error.message") if not outcome.problem else None
    said = f"#{failed.seq} was answered: {message[:300]}\n" if isinstance(message, str) else ""
    is_vendors = not outcome.problem or outcome.problem.kind == "network"
    asked_model = is_vendors and providers.describe(failed.request).operation is MODEL
    return replace(
        check,
        steps=steps_of(recording, providers, [failed.seq - 1]),
        observed=(said + check.observed).strip(),
        advice=_MODEL_FAILED if asked_model else check.advice,
    )


def _has_failed(exchange: Exchange) -> bool:
    outcome = exchange.outcome
    response = outcome.shown or outcome.answer
    return not outcome.fault and (response.status >= 400 if response else bool(outcome.problem))
