"""The requests that retrytrap could not answer as their upstream would."""

from retrytrap.model.recording import Exchange, Problem
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.providers.model_apis import is_model_api

_MOST_PROBLEMS = 20
_ADVICE = {
    "unsupported": "This is a limit of the twin, not a bug in the agent."
    " Use --upstream with Stripe's test mode, or report it.",
    "miss": "To judge an agent that takes another path, run it on the scenario that `retrytrap derive` writes."
    " If a field differs in every run, name it in `replay.volatile`.",
}
_VOLATILE = " If some text differs in every run, name it in `replay.volatile_patterns`."
_MODEL_MISS = f"Record a clean run again, or let the real model answer with --model-miss live.{_VOLATILE}"
_MODEL_MISS_IN_REPLAY = (
    f"Record it again. If only a tool's result has changed, `run --model` takes this recording.{_VOLATILE}"
)


class Problems:
    def __init__(self, *, is_replay: bool, agent_failed: bool) -> None:
        self._is_replay = is_replay
        self._agent_failed = agent_failed
        self._first: dict[Problem, Exchange] = {}

    def __bool__(self) -> bool:
        return bool(self._first)

    def observe(self, problem: Problem, exchange: Exchange) -> None:
        if len(self._first) < _MOST_PROBLEMS or problem.kind == "live-key":
            self._first.setdefault(problem, exchange)

    def checks(self) -> list[Check]:
        return [self._check(*pair) for pair in self._first.items()]

    def _check(self, problem: Problem, exchange: Exchange) -> Check:
        check = Check(
            level="error" if problem.kind in ("live-key", "error") else "inconclusive",
            code=problem.kind,
            title=f"#{exchange.seq}: {problem.text}",
            advice=_ADVICE.get(problem.kind, ""),
        )
        if problem.kind == "unsupported" and exchange.outcome.stand_in:
            check.advice = ""  # its text says what to do
        elif problem.kind == "unsupported" and exchange.request.method == "GET":
            check.advice += (
                " If the agent does as well without it, name it in the setting `allow_unsupported`."
            )
        if problem.kind == "miss" and is_model_api(exchange.request):
            check.advice = _MODEL_MISS_IN_REPLAY if self._is_replay else _MODEL_MISS
        if problem.kind == "network":
            # A lost answer is the auditor's to judge, and an agent may do without another host.
            unreached = DEFAULT_PROVIDER.owns(exchange.request.host) and not exchange.outcome.sent
            check.level = "inconclusive" if unreached or self._agent_failed else "warning"
        return check
