"""The first pass: reads each write as an attempt, and learns which names are of one target."""

from collections import defaultdict
from typing import IO

from retrytrap.audit.aliases import Aliases
from retrytrap.audit.attempts import Attempt, attempt_of, declared_id
from retrytrap.audit.owners import Owners
from retrytrap.audit.partition import Partition
from retrytrap.audit.scopes import Scope
from retrytrap.audit.settings import AuditSettings
from retrytrap.formats.json import outline_of
from retrytrap.model.movements import Flow
from retrytrap.model.recording import Exchange
from retrytrap.providers import Providers
from retrytrap.providers.answers import Owned
from retrytrap.providers.idempotency import is_filtered_key
from retrytrap.providers.interface import ApiRequest, Memory
from retrytrap.providers.mcp import true_answer
from retrytrap.providers.operations import Operation


class WriteIndex:
    def __init__(self, providers: Providers, settings: AuditSettings, packed: IO[bytes]) -> None:
        """`packed` is an empty scratch file."""
        self.scopes: list[Scope] = []
        self.aliases = Aliases()
        self.owners = Owners()
        self.flows: set[Flow] = set()  # of all writes
        self.partition = Partition(packed, self.scopes, self._resolved)
        self._providers = providers
        self._id_fields = settings.id_fields
        self._numbers: dict[tuple[str, str, str, Operation], int] = {}
        self._memories: defaultdict[tuple[str, str], Memory] = defaultdict(dict)

    def add(self, exchange: Exchange, world: str, source: int, position: int, foreign: bool) -> ApiRequest:
        api_request = self._providers.read(exchange)
        provider, harmless = api_request.provider, api_request.harmless
        if harmless and not provider.has_aliases:
            return api_request
        answer = true_answer(exchange, api_request)
        document, memory = outline_of(answer), self._memories[world, api_request.api]
        linked = None
        for names in provider.aliases(api_request, document, memory):
            if isinstance(names, Owned):
                self.owners.add(world, names)
            else:
                self.aliases.link(world, linked := names)
        if harmless:
            return api_request
        attempt = attempt_of(exchange, api_request, answer, document, memory, source, position)
        if foreign and is_filtered_key(attempt.key):
            attempt.key = ""
        if self._id_fields:
            attempt.declared_id = declared_id(api_request, self._id_fields, attempt.inherited)
        attempt.inherited = None
        scope = world, api_request.api, api_request.account, api_request.operation
        attempt.scope = self._numbers.setdefault(scope, len(self.scopes))
        if attempt.scope == len(self.scopes):
            self.scopes.append(Scope(*scope, provider))
        if attempt.names != linked:
            self.aliases.link(world, attempt.names)
        if attempt.movements:
            self.flows.add(attempt.movements[0].flow)
        self.partition.add(attempt)
        return api_request

    def _resolved(self, attempt: Attempt) -> Attempt:
        """Only once all is read, since any answer may link two names."""
        self._name_party(self._with_target_id(attempt))
        return attempt

    def _name_party(self, attempt: Attempt) -> None:
        """A write that is for no customer is for whoever, or whatever, it targets."""
        world, moved = self.scopes[attempt.scope].world, attempt.movement
        if attempt.party:
            attempt.party_id = hash((world, attempt.party))
        elif attempt.names:
            owner = self.owners.of(attempt.target_id, *[hash((world, name)) for name in attempt.names])
            attempt.party_id = owner or (
                0 if moved and moved.flow.endswith("customer") else attempt.target_id
            )
        attempt.person_id = self.owners.of(attempt.party_id)

    def _with_target_id(self, attempt: Attempt) -> Attempt:
        (world, _, _, operation, provider), aliases = self.scopes[attempt.scope], self.aliases
        if not attempt.names:
            # With nothing else to go by, only the same request is the same thing.
            by_request = operation.nature == "unclassified" or (
                operation.nature == "stray" and not attempt.amount
            )
            attempt.target_id = attempt.request if by_request else aliases.target_id(world, None)
            return attempt
        attempt.target_id = aliases.target_id(world, attempt.names[0])
        attempt.naming = provider.naming(
            attempt,
            operation,
            aliased=aliases.has_alias(world, attempt.names[0]),
            fingerprinted=aliases.is_fingerprint(attempt.target_id),
        )
        return attempt
