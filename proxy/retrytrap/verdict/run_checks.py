"""What a recording shows of the run itself: whether we could answer, and how the agent ended."""

from collections.abc import Iterator

from retrytrap.config.schema import Config
from retrytrap.model.findings import Effect, noun_for
from retrytrap.model.recording import Exchange, Note, Recording
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.scenario.schema import EMPTY, Expect, Scenario
from retrytrap.verdict.containment import refusals, unseen
from retrytrap.verdict.failed_exchange import with_failed_exchange
from retrytrap.verdict.handshakes import FailedHandshakes
from retrytrap.verdict.model_answers import ModelAnswers
from retrytrap.verdict.no_traffic import explain_no_traffic
from retrytrap.verdict.problems import Problems
from retrytrap.verdict.remote_tools import RemoteTools
from retrytrap.verdict.services import ending_of, set_up_checks, unfinished_checks
from retrytrap.verdict.stalls import StallCheck
from retrytrap.verdict.twin_gaps import TwinGaps
from retrytrap.verdict.unread_bodies import UnreadBodies

_MAYBE_OUR_ANSWER = (
    "The answer may lack something that the agent needs: `retrytrap show` prints it. Give the request an `answer`"
    " in an `[[apis]]` table for {host}."
)


class RunChecks:
    def __init__(
        self, recording: Recording, scenario: Scenario, providers: Providers, config: Config
    ) -> None:
        self.recording = recording
        self.has_traffic = False
        self.model = ModelAnswers()
        self._scenario = scenario
        self._providers = providers
        self._twin_gaps = TwinGaps(scenario, providers, config.allow_unsupported, recording.header.upstream)
        self._faulted, self._faulted_at = False, 0.0
        self._stood_in: Exchange | None = None  # the last
        self._unread = UnreadBodies(recording.path)
        self._exits = [note for note in recording.notes if note.kind == "exit"]
        self._failures = [n for n in self._exits if n.ended_by == "timeout" or (n.status and not n.ended_by)]
        self._problems = Problems(
            is_replay=bool(recording.header.replay_of), agent_failed=bool(self._failures)
        )
        self._handshakes = FailedHandshakes(recording, providers)
        self._stalls = StallCheck(recording.notes)
        self._remote_tools = RemoteTools(providers)

    def observe(self, exchange: Exchange) -> None:
        outcome = exchange.outcome
        if self._providers.is_telemetry(exchange.request):
            return
        self._unread.observe(exchange)
        self.model.observe(exchange)
        self._handshakes.observe(exchange)
        if not self.has_traffic:
            self.has_traffic = self.recording.header.scenario is None or self._is_under_test(exchange)
        if outcome.stand_in:
            self._stood_in = exchange
        self._remote_tools.observe(exchange)
        if self._stalls and not outcome.delivered:
            self._stalls.observe(exchange, write=self._providers.describe(exchange.request).write)
        if outcome.fault:
            self._faulted, self._faulted_at = True, exchange.started
        if self._twin_gaps.observe(exchange):
            return
        if outcome.problem:
            self._problems.observe(outcome.problem, exchange)

    @property
    def _failed_by_itself(self) -> bool:
        return bool(self._failures) and not self._faulted and self._scenario.expect.exit is None

    def set_up(self) -> list[Check]:
        return list(set_up_checks(self.recording.notes, has_traffic=self.has_traffic))

    def obstacles(self) -> list[Check]:
        """What kept the agent from its work through no fault of its own."""
        checks = [*self.set_up(), *refusals(self.recording), *unfinished_checks(self.recording.notes)]
        checks += [check for check in self._problems.checks() if check.level != "warning"]
        checks += self._twin_gaps.obstacles(has_failed=self._failed_by_itself)
        if self._failed_by_itself:
            self._stalls.observe_failure(self._failures[0])
        if self._stalls.check and self._stalls.check.level != "warning":
            checks.append(self._stalls.check)
        checks += self._handshakes.obstacles()
        if not self.recording.sealed:
            title = "the recording was cut short, so exchanges may be missing"
            checks.append(Check(level="inconclusive", code="unsealed", title=title))
        if any(note.ended_by == "interrupt" for note in self._exits):
            checks.append(Check(level="inconclusive", code="interrupted", title="the run was interrupted"))
        elif self._faulted and any(note.ended_by == "timeout" for note in self._exits):
            title = "the agent ran out of time after a fault"
            checks.append(Check(level="inconclusive", code="timeout", title=title, advice="Raise --timeout."))
        return checks

    def gaps(self) -> Iterator[Check]:
        """What the run did not show."""
        yield from (check for check in self._problems.checks() if check.level == "warning")
        yield from self._twin_gaps.notes(has_failed=self._failed_by_itself)
        yield from self._unread.checks()
        yield from _emptiness(self._scenario)
        if self._stalls.check and self._stalls.check.level == "warning":
            yield self._stalls.check
        yield from self._remote_tools.checks()
        yield from self.model.notes()
        yield from self._handshakes.notes()
        yield from unseen(self.recording.notes)
        if (self._scenario.rerun or self._scenario.copies > 1) and not (self._exits or self.set_up()):
            title = "the scenario runs the agent more than once, which you must do yourself when you start it"
            yield Check(level="warning", code="not-launched", title=title)
        notes = dict.fromkeys(
            (note.kind, note.text) for note in self.recording.notes if note.kind != "object"
        )
        # A handler that refuses an event while a fault keeps it from its work has given up, safely.
        gave_up = self._faulted and any(
            note.kind == "webhook" and (note.status or note.at < self._faulted_at)
            for note in self.recording.notes
        )
        for kind, text in notes:
            if kind == "unfired" and self.has_traffic:
                advice = "The agent never sent such a request, so this fault was not tested. Check the fault's `match`."
                yield Check(
                    level="inconclusive", code="unfired", title=f"a fault never fired: {text}", advice=advice
                )
            elif kind == "undelivered":
                yield Check(
                    level="warning" if gave_up else "inconclusive",
                    code="undelivered",
                    title=f"a webhook was never accepted: {text}",
                )

    def no_traffic(self) -> Check:
        header, seeded = self.recording.header, bool(self._scenario.seed)
        title = f"no request to {DEFAULT_PROVIDER.name} was recorded" if seeded else "no request was recorded"
        if self.recording.exchanges and not seeded:
            title = "no write was recorded, only requests that change nothing"
        # An agent that reached us and then failed did not bypass the proxy.
        is_explained = (
            self._handshakes
            or any(refusals(self.recording))
            or self.recording.foreign
            or self._problems
            or (self._failures and self.recording.exchanges)
        )
        advice = "" if is_explained else explain_no_traffic(header.command, False)
        check = Check(level="inconclusive", code="no-traffic", title=title, advice=advice)
        return check if self._failures else with_failed_exchange(check, self.recording, self._providers)

    def ending(self, effects: list[Effect]) -> Iterator[Check]:
        """A replay's exit is judged against the recorded one, elsewhere."""
        scenario = self._scenario
        for note in self._failures[:1]:
            if note.ended_by != "timeout" and (
                scenario.expect.exit is not None or self.recording.header.replay_of
            ):
                return
            repeated = (scenario.rerun or scenario.copies > 1) and len(self._failures) < len(self._exits)
            if not self._faulted and not repeated and self._stood_in:
                title = f"the agent {_ended(note)}, though no fault fired, and a stand-in had answered it"
                advice = _MAYBE_OUR_ANSWER.format(host=self._stood_in.request.authority)
                yield Check(
                    level="inconclusive",
                    code="agent-failed",
                    title=title,
                    observed=_last_line(note),
                    advice=advice,
                )
            elif not self._faulted and not repeated:
                title = f"the agent {_ended(note)}, though no fault fired"
                check = Check(level="fail", code="agent-failed", title=title, observed=_last_line(note))
                yield with_failed_exchange(check, self.recording, self._providers)
            elif done := next((effect for effect in effects if effect.certain and effect.moves_money), None):
                yield Check(
                    level="warning",
                    code="done-but-failed",
                    title=f"the {noun_for(done.operation)} took effect, but the agent {_ended(note)}",
                    advice="Whoever sees that failure is likely to do the work again.",
                )

    def _is_under_test(self, exchange: Exchange) -> bool:
        """A seed is of Stripe's objects, so an agent that then makes only other writes may have bypassed us."""
        api_request = self._providers.describe(exchange.request)
        if api_request.provider is DEFAULT_PROVIDER or api_request.operation.nature in ("money", "effect"):
            return True
        return not api_request.harmless and (not self._scenario.seed or bool(exchange.outcome.fault))


def _emptiness(scenario: Scenario) -> Iterator[Check]:
    is_filled = scenario.seed or scenario.faults or scenario.expect != Expect()
    if scenario.description.startswith(EMPTY) and not is_filled:
        advice = "It injects no fault and expects nothing. Start from `retrytrap scenarios refund-retry`."
        yield Check(level="warning", code="empty-scenario", title=scenario.description, advice=advice)


def _ended(note: Note) -> str:
    return "ran out of time" if note.ended_by else ending_of(note)


def _last_line(note: Note) -> str:
    return note.text.strip().rpartition("\n")[2][:300]
