"""What a run owes to a recorded or a scripted model, and so must not hold against the agent."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from retrytrap.llm.scripted import REPEATS
from retrytrap.model.recording import SCRIPTED, Exchange
from retrytrap.model.results import Check
from retrytrap.verdict.listing import listing

_ASSUMED = (
    "a scripted model answered once the conversation left the recording: it repeats a failed tool call up to"
    f" {REPEATS} times and then gives up, and otherwise goes on as recorded"
)
_ASK_THE_MODEL = (
    "The scripted model's answers may be the cause. To ask the real model instead, add --model-miss live."
)
_CLAIMS = ("false-claim", "possible-claim")
# What an agent does and prints last follows from the model's last answers.
_FOLLOW_THE_MODEL = ("attempts", "effects-missing", "exists", "exit", "object", "output", "receipt")


class ModelAnswers:
    def __init__(self) -> None:
        self._loose: dict[int, tuple[str, ...]] = {}  # by exchange
        self._aspects: dict[str, None] = {}
        self._scripted: list[int] = []
        self._script_decided = False  # it gave an answer other than a repeat of the failed call

    def observe(self, exchange: Exchange) -> None:
        outcome = exchange.outcome
        if outcome.loose:
            self._loose[exchange.seq] = outcome.loose
            self._aspects |= dict.fromkeys(outcome.loose)
        if outcome.model in SCRIPTED:
            self._scripted.append(exchange.seq)
            self._script_decided |= outcome.model != "repeated"

    def notes(self) -> Iterator[Check]:
        if self._loose:
            title = f"model requests matched the recording loosely, ignoring: {', '.join(self._aspects)}"
            observed = listing(
                [*self._loose], lambda seq: f"#{seq}: {', '.join(self._loose[seq])}", separator="; "
            )
            yield Check(level="note", code="loose-match", title=title, observed=observed)
        if self._scripted:
            observed = f"it answered {listing(self._scripted, '#{}'.format)}"
            yield Check(level="note", code="scripted-model", title=_ASSUMED, observed=observed)

    def excused(self, checks: Iterable[Check]) -> Iterator[Check]:
        for check in checks:
            if not self._script_decided:
                yield check
            elif check.code in _FOLLOW_THE_MODEL and check.level == "fail":
                yield replace(check, level="inconclusive", advice=_ASK_THE_MODEL)
            elif check.code not in _CLAIMS:
                yield check
