"""All that the rest of retrytrap may ask about an API.

A provider says what a request is, what an answer means and what a read shows. It draws no conclusion: whether
two writes are one intent is for the auditor. The abstract methods are the least that it must say. The defaults follow
HTTP and common conventions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Problem
from retrytrap.providers.answers import CommitState, Owned, WriteFacts
from retrytrap.providers.errors import APPROVAL_REQUIRED, usual_error
from retrytrap.providers.idempotency import KeyRules
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.observations import Observation
from retrytrap.providers.requests import ApiRequest, Operation, metadata_of

# What a provider has learned of one world, for its own use.
Memory = dict[str, Any]
# What a read is about, or a write may change: a few words, equal for equal things.
Subject = tuple[object, ...]

# Wherever they appear, these say how to answer or retry, and not what is wanted.
KEY_PARAMS = ("idempotency_key", "idempotencyKey", "IdempotencyKey", "ClientToken")
_INCIDENTAL = frozenset(("expand", *KEY_PARAMS))
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Provider(ABC):
    name = ""  # in reports. Without one, the host is shown
    home_host = ""  # left out in reports
    keys = KeyRules()

    # Whose a request is.

    def owns(self, host: str) -> bool:
        """Whether the host is the vendor's own."""
        return False

    def serves(self, request: Request, headers: Mapping[str, str]) -> bool:
        """Whether the request is in this API's dialect, as one to a mock may be. `headers` are in lower case."""
        return self.owns(request.host)

    # What a request is.

    operations: frozenset[str] = frozenset()  # the names that a scenario may use
    account_headers: tuple[str, ...] = ()  # say whose data is meant
    key_params: tuple[str, ...] = KEY_PARAMS  # may hold an idempotency key; dotted if nested
    unordered_params: tuple[str, ...] = ()  # lists whose order means nothing
    keyless_tools = False  # its MCP tools take no idempotency key

    @abstractmethod
    def describe(self, request: Request, headers: Mapping[str, str], tools: ToolLists) -> ApiRequest: ...

    def quick_key(self, request: Request) -> str | None:
        """The idempotency key, if it can be told without `describe`."""
        return None

    def opaque_body(self, request: Request) -> bytes:
        """The body, if `describe` could not read it as parameters."""
        is_read = "form" in request.header("content-type").lower() or isinstance(request.json(), dict)
        return b"" if is_read else request.body

    def digest(self, request: Request, api_request: ApiRequest) -> int:
        """Equal for requests that differ only in order, encoding and key."""
        params = api_request.params
        if not _INCIDENTAL.isdisjoint(params):
            params = {name: value for name, value in params.items() if name not in _INCIDENTAL}
        route = api_request.method, api_request.path
        try:
            return hash((route, request.port, _sorted_json(params), self.opaque_body(request)))
        except (ValueError, RecursionError):
            return hash((route, request.body))

    def declared_value(self, api_request: ApiRequest, field: str) -> Any:
        """The value of one of `audit.id_fields`."""
        params, arguments = api_request.params, api_request.arguments
        return metadata_of(api_request).get(field) or dig(params, field) or dig(arguments, field)

    # What an answer means.

    redirects_when_done = True  # as a web form does
    has_aliases = False  # one target can have several ids

    def commit_state(self, answer: Response) -> CommitState:
        keys, status = self.keys, answer.status
        # 424: something that it depends on failed, perhaps after the write.
        if status >= 500 or status in (408, 424):
            return CommitState.UNKNOWN
        if status >= 400 and APPROVAL_REQUIRED.encode() in answer.body:
            return CommitState.PENDING
        if status < 300 or (status in (302, 303) and self.redirects_when_done):
            return CommitState.REPLAYED if keys.is_replayed(answer) else CommitState.APPLIED
        if keys.is_in_use(answer):
            return CommitState.CLASHED
        ran = status == 402 or keys.is_replayed(answer) or keys.is_final(answer)
        return CommitState.DECLINED if ran and not keys.is_misused(answer) else CommitState.NOT_APPLIED

    @abstractmethod
    def read_answer(self, write: WriteFacts, api_request: ApiRequest, made: Params, memory: Memory) -> None:
        """Completes the facts. `made` is the answer's JSON, or empty if the write did not succeed."""

    def is_spent(self, refusal: Response) -> bool:
        """Whether it says that the target allows no second such effect, as a charge that is wholly refunded."""
        return False

    def owners_in(self, seed: Mapping[str, Any]) -> Iterator[Owned]:
        return iter(())

    def made_by(self, api_request: ApiRequest, answer: Response, document: Any, guess: str) -> str:
        """The id of what a write made, given its whole answer and the id that `read_answer` found."""
        return guess

    def aliases(self, api_request: ApiRequest, document: Any, memory: Memory) -> Iterator[list[str] | Owned]:
        """Lists of ids that name one thing, and whose things are. It sees each answer before `read_answer` does."""
        return iter(())

    def naming(self, write: WriteFacts, operation: Operation, *, aliased: bool, fingerprinted: bool) -> int:
        """How the target is named, once other answers may have given it an alias or a fingerprint."""
        return write.naming

    # What a read shows.

    @abstractmethod
    def observe(self, api_request: ApiRequest, answer: Response) -> Iterator[Observation]: ...

    def collection_of(self, operation: Operation, api: str) -> str:
        """Under which name `observe` reports the effects of this operation."""
        return api

    def lags(self, path: str) -> bool:
        """Whether a read of this path may lack a recent write."""
        return path.endswith("/search")

    @abstractmethod
    def subjects_of_read(self, request: Request, api_request: ApiRequest) -> list[Subject]: ...

    @abstractmethod
    def subjects_of_write(self, request: Request, api_request: ApiRequest, made: Params) -> list[Subject]: ...

    def lookup(self, write: WriteFacts, operation: Operation) -> tuple[str, str] | None:
        """The path and query of a read that would settle a write whose outcome is unknown."""
        return None

    # What we answer in its name.

    def error(self, status: int, headers: Mapping[str, str]) -> Response:
        """What a fault shows. `headers`, in lower case, are those that the fault adds."""
        return usual_error(status, headers)

    def has_own_error(self, status: int) -> bool:
        """Whether a description gives the body with which the API itself fails under this status."""
        return False

    def unrecorded_answer(self, request: Request) -> Response | None:
        """For a request that a client may or may not make, and that a replay therefore must not miss."""
        return None

    # Credentials.

    has_test_mode = False  # then `objection` alone decides what a run that repeats may send

    def objection(self, credential: str, *, write: bool) -> Problem | None:
        return None

    def is_credential(self, text: str) -> bool:
        return False

    # What a scenario's expectations are checked against.

    receipt_id = "(?!)"  # a pattern for the ids of payments and refunds

    def is_whole_id(self, text: str) -> bool:
        """Whether what `receipt_id` matched is surely meant as an id, and is no ordinary word."""
        return False

    def other_ids(self, operation: str, exchange: Exchange) -> list[str]:
        """By which the effect of this exchange is known too."""
        return []

    def main_ids(self, objects: Iterable[Params]) -> dict[str, str]:
        """For each id that is one of several for one thing, the one by which to compare it."""
        return {}

    def objects_in(self, exchange: Exchange) -> Iterator[Params]:
        """Every object in the true answer, each before those that it holds. Each has an `id` and an `object`."""
        return iter(())

    def errors_in(self, exchange: Exchange) -> set[str]:
        """The names of the error that the agent saw."""
        return set()

    def unknown_parameter(self, exchange: Exchange) -> str:
        """The parameter for which the request was refused as unknown, if it was."""
        return ""
