"""A recording that answers requests. Nothing here can reach a network."""

import math
import time

from msgspec import Struct
from msgspec.structs import replace

from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange, Outcome, Recording
from retrytrap.providers import Providers
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.mcp import tool_error
from retrytrap.providers.operations import MODEL, TELEMETRY
from retrytrap.providers.telemetry import telemetry_answer
from retrytrap.replay import misses
from retrytrap.replay.conversations import Conversations
from retrytrap.replay.index import END, Index, OutOfTime
from retrytrap.replay.matching import Matcher, ReplaySettings
from retrytrap.replay.outcomes import finished, is_late, latency, readdressed
from retrytrap.replay.reads import OutdatedRead, Reads
from retrytrap.replay.redacted_matching import RedactedMatcher
from retrytrap.replay.writes import Writes


class Played(Struct, gc=False):
    outcome: Outcome  # the outcome to act out, without its recorded times
    latency: float = 0.0  # recorded seconds until the answer began
    # These are recorded times. `landed` is set for a write that took effect after the agent had stopped waiting.
    started: float = math.inf
    landed: float | None = None


class Replayer:
    def __init__(self, recording: Recording, providers: Providers, settings: ReplaySettings) -> None:
        self._providers = providers
        self._matcher = Matcher(settings, providers)
        self._index = Index(recording, self._matcher, providers)
        exact = self._matcher if settings == ReplaySettings() else Matcher(ReplaySettings(), providers)
        self._writes = Writes(self._index, providers, exact)
        self._reads = Reads(self._index, providers)
        self._redacted = RedactedMatcher(self._index, self._matcher, recording.header)
        self._conversations = Conversations(self._index, providers, self._matcher.steady)
        self._position = 0  # the position last played

    def play(self, request: Request, api_request: ApiRequest | None = None) -> Played:
        """Finds the outcome of a request. The request must have been redacted as the recording was."""
        api_request = api_request or self._providers.describe(request)
        if api_request.operation is TELEMETRY:
            return Played(Outcome(answer=telemetry_answer(request), stand_in=True, delivered=True))
        earlier = None if api_request.harmless else self._conversations.as_recorded(request)
        if (
            earlier
            and self._index.holds(self._matcher.fingerprint(earlier))
            and not self._index.holds(self._matcher.fingerprint(request))
        ):
            played = self._play(earlier, replace(self._providers.describe(earlier), key=api_request.key))
            return replace(played, outcome=self._conversations.renamed(played.outcome))
        return self._play(request, api_request)

    def try_to_play(self, request: Request, api_request: ApiRequest, seconds: float) -> Played | None:
        """As `play`, but returns None once indexing has taken these seconds. A later call goes on from there."""
        self._index.deadline = time.monotonic() + seconds
        try:
            return self.play(request, api_request)
        except OutOfTime:
            return None
        finally:
            self._index.deadline = math.inf

    def unused(self) -> list[int]:
        """The numbers of the exchanges that no request has been answered from."""
        return [seq for seq, used in enumerate(self._index.used, 1) if not used]

    def _play(self, request: Request, api_request: ApiRequest) -> Played:
        fingerprint, found = self._find(request, api_request)
        asks_model = api_request.operation is MODEL
        alike = self._conversations.find(request) if asks_model and not found else None
        if alike:
            found = self._writes.play(request, api_request, self._matcher.fingerprint(alike))
        if isinstance(found, Exchange) and not _is_omitted(found.outcome) and not found.request.unread:
            self._position = found.seq - 1
            self._redacted.note_played(self._position)
            if api_request.write:
                self._reads.note_write(self._position)
            outcome = readdressed(found.outcome, found.request, request)
            if alike:
                outcome = self._conversations.fit(outcome, self._position, request)
            if asks_model:
                self._conversations.note_played(request, outcome)
            landed = finished(found) if api_request.write and is_late(found.outcome) else None
            return Played(outcome, latency(found), found.started, landed)
        if answer := self._providers.at(request).unrecorded_answer(request):
            return Played(Outcome(answer=answer, delivered=True))
        why = self._conversations.why_missed(request) if asks_model and not found else ""
        outcome = misses.miss(request, why or self._why_missed(request, fingerprint, found))
        if api_request.mcp and outcome.problem and b"tools/call" in request.body:
            outcome.shown = tool_error(request, f"retrytrap: {outcome.problem.text}")
        return Played(outcome)

    def _find(self, request: Request, api_request: ApiRequest) -> tuple[int, Exchange | OutdatedRead | None]:
        """Returns the fingerprint that was played, and what was found under it.

        If a value became known as a secret midway through the recording, equal requests have two fingerprints: one
        plain and one redacted. So when one is used up, the other is tried.
        """
        fingerprint = self._fingerprint(request, api_request)
        if not api_request.write and self._index.cursor(fingerprint) == END:
            fingerprint = self._redacted.unused(request, fingerprint, self._position) or fingerprint
        player = self._writes if api_request.write else self._reads
        found = player.play(request, api_request, fingerprint)
        if not isinstance(found, Exchange) and (
            other := self._redacted.unused(request, fingerprint, self._position)
        ):
            return other, player.play(request, api_request, other)
        return fingerprint, found

    def _fingerprint(self, request: Request, api_request: ApiRequest) -> int:
        plain = self._matcher.fingerprint(request)
        if self._index.holds(plain):
            return plain
        with_dummies = self._matcher.fingerprint(request, dummies=True)
        if self._index.holds(with_dummies):
            return with_dummies
        return self._redacted.find(request, plain, api_request.key, self._position) or plain

    def _why_missed(self, request: Request, fingerprint: int, found: Exchange | OutdatedRead | None) -> str:
        if isinstance(found, Exchange):
            if unread := found.request.unread or (found.outcome.seen and found.outcome.seen.unread):
                return f"a body of #{found.seq} {unread.cause}."
            return f"the answer to #{found.seq} was not stored, being too large or undecodable."
        if found:
            return misses.outdated(self._index, found)
        if self._index.holds(fingerprint):
            return misses.used_up(self._index, fingerprint)
        return misses.nearest(self._index, self._matcher, request, self._position)


def _is_omitted(outcome: Outcome) -> bool:
    return outcome.seen is not None and outcome.seen.omitted is not None
