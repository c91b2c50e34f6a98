"""One exchange in a few words: what was asked, what the upstream did, and what the agent saw."""

from dataclasses import dataclass
from string import ascii_uppercase

from retrytrap.formats.json import dig, id_of, outline_of
from retrytrap.model.findings import noun_for, on_target
from retrytrap.model.http import Response
from retrytrap.model.money import format_money
from retrytrap.model.recording import SCRIPTED, Exchange, Outcome
from retrytrap.providers import mcp
from retrytrap.providers.answers import CommitState
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.mcp import true_answer
from retrytrap.providers.plain_http import created_id


@dataclass
class Summary:
    """One exchange. Its key is a letter, since what matters of a key is whether it came before."""

    exchange: Exchange
    api_request: ApiRequest
    key: str

    @property
    def request(self) -> str:
        request = self.exchange.request
        host = "" if request.host == self.api_request.provider.home_host else request.authority
        return f"{request.method} {host}{request.target}"

    @property
    def called(self) -> str:
        """The tool or GraphQL field, where one path takes them all. Stripe's tools are told as its REST calls."""
        return "" if self.api_request.provider.home_host else self.api_request.called

    @property
    def meaning(self) -> str:
        """Such as "refund $75.00 on ch_1". Empty where the request says it all."""
        api_request = self.api_request
        if api_request.operation.nature in ("harmless", "unclassified"):
            return (
                f"{api_request.method} {api_request.path}"
                if api_request.mcp and api_request.path != self.exchange.request.path
                else api_request.called
            )
        amount = "" if api_request.amount is None else f" {format_money(api_request.amount, self._currency)}"
        name = api_request.operation.name
        return f"{noun_for(name)}{amount}{on_target(name, api_request.target)}"

    @property
    def answer(self) -> Response | None:
        return true_answer(self.exchange, self.api_request)

    @property
    def replayed(self) -> bool:
        return bool(self.answer and self.api_request.provider.keys.is_replayed(self.answer))

    @property
    def failed(self) -> bool:
        """For the agent, and not because the thing is absent."""
        seen = self.exchange.outcome.seen
        return not seen or seen.status >= 500 or seen.status == 429

    @property
    def did(self) -> str:
        outcome = self.exchange.outcome
        if not (answer := self.answer):
            if outcome.problem:
                return f"{'no answer' if outcome.sent else 'not sent'} ({outcome.problem.kind})"
            return "no answer" if outcome.sent else "not sent"
        if outcome.model:
            return f"{answer.status} ({'scripted: ' * (outcome.model in SCRIPTED)}{outcome.model})"
        return " ".join(filter(None, (str(answer.status), self._gist(answer), "(replayed)" * self.replayed)))

    @property
    def saw(self) -> str:
        outcome = self.exchange.outcome
        seen = str(outcome.seen.status) if outcome.seen else "no answer"
        if outcome.seen and outcome.seen.status < 300:
            if self.api_request.mcp and mcp.holds_error(outcome.seen):
                seen += " with a tool error"
            elif self.api_request.match and self._is_failure(outcome.seen):
                seen += " with a failure"
        return f"{seen} ({reason})" if (reason := interference(outcome)) else seen

    def _is_failure(self, answer: Response) -> bool:
        state = self.api_request.provider.commit_state(answer)
        return self.api_request.write and state not in (CommitState.APPLIED, CommitState.REPLAYED)

    def _gist(self, answer: Response) -> str:
        api_request, provider = self.api_request, self.api_request.provider
        if answer.status >= 300 or not api_request.write:
            return gist(answer)
        if self._is_failure(answer):
            return id_of(dig(outline_of(answer), "error")) or "with a failure"
        return provider.made_by(api_request, answer, outline_of(answer), gist(answer))

    @property
    def _currency(self) -> str | None:
        return self.api_request.currency or id_of(dig(outline_of(self.answer), "currency"))


def gist(response: Response) -> str:
    """What an answer names: an object, the length of a list, or an error."""
    document = outline_of(response)
    if response.status >= 400:
        return id_of(dig(document, "error.code")) or id_of(dig(document, "error.type")) or ""
    if isinstance(items := dig(document, "data"), list):
        return f"{len(items)} item{'s' * (len(items) != 1)}"
    return created_id(document) or ""


def interference(outcome: Outcome) -> str:
    """Why the agent may have seen something other than the upstream's answer."""
    if outcome.fault:
        return str(outcome.fault)
    return "from retrytrap" if outcome.problem and outcome.shown and outcome.delivered else ""


class KeyLetters(dict[str, str]):
    """Names keys A, B, ... Z, AA, in order of first use."""

    def __missing__(self, key: str) -> str:
        name, number = "", len(self) + 1
        while number:
            number, letter = divmod(number - 1, 26)
            name = ascii_uppercase[letter] + name
        self[key] = name
        return name

    def of(self, api_request: ApiRequest) -> str:
        return self[api_request.key] if api_request.key and api_request.write else ""
