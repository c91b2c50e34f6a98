"""One run beside what was expected of it: the questions that the rules ask."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from retrytrap.history import History
from retrytrap.history.effects import Effect
from retrytrap.history.events import Event
from retrytrap.history.lifecycle import Exit, Lifecycle, UnseenConnection
from retrytrap.history.output import claims_success, ends_like_success
from retrytrap.history.run import FailedRequest, Run
from retrytrap.history.traffic import Stalled, Traffic, Unanswered
from retrytrap.judge.anomalies import Anomaly
from retrytrap.judge.audit import Disagreement
from retrytrap.judge.declared import Balance, Shortfall
from retrytrap.judge.unmet import Unmet
from retrytrap.model.faults import behaviour_of
from retrytrap.model.recording import HOLD, Declared, ProblemKind
from retrytrap.scenario.schema import Expect, Output

_MOST_IDS = 5
# A declared operation, and another by which the agent tries to achieve it: a capture completes a payment.
_STEPS_TOWARDS = (("payment", "capture"), (HOLD, "payment"))


class Silence(NamedTuple):
    """No request came that the run is about."""

    is_seeded: bool
    had_requests: bool
    is_explained: bool  # by another remark, or because an agent that reached us and failed did not bypass us
    failed: FailedRequest | None


class AgentFailure(NamedTuple):
    exit: Exit
    stand_in_host: str = ""
    failed: FailedRequest | None = None
    done: Effect | None = None  # what took effect all the same


class MissingWork(NamedTuple):
    shortfall: Shortfall
    steps: list[Event]  # the requests that our faults broke
    exit: Exit | None = None  # at which the agent claimed success
    is_keyless: bool = False


class Tolerated(NamedTuple):
    anomaly: Anomaly

    @property
    def steps(self) -> list[Event]:
        return self.anomaly.steps


class InventedIds(NamedTuple):
    ids: list[str]
    wants_none: bool


@dataclass
class Case:
    history: History
    run: Run
    expect: Expect
    anomalies: list[Anomaly]  # those that begin in this run
    disagreements: list[Disagreement]
    any_run_has_traffic: bool
    in_test: bool
    tolerated: list[Tolerated]  # anomalies that are best effort, and so are not among the others

    @property
    def life(self) -> Lifecycle:
        return self.run.life

    @property
    def traffic(self) -> Traffic:
        return self.run.traffic

    @cached_property
    def balance(self) -> Balance:
        return Balance(self.history, self.run, self.expect.effects)

    @property
    def lost_best_effort(self) -> Shortfall | None:
        """If other work is missing too, it is no news."""
        lost = Balance(self.history, self.run, self.expect.effects, best_effort=True).shortfall(is_sure=True)
        return lost if lost and not self.balance.shortfall() else None

    @cached_property
    def unmet(self) -> Unmet:
        return Unmet(self.run, self.expect, self.balance)

    # Whether the run took place, and whether we saw it.

    @property
    def dead_services(self) -> list[Exit]:
        return [each for each in self.life.service_exits if not each.ended_by]

    @property
    def never_began(self) -> bool:
        could_not_listen = not self.traffic.is_present and self.life.port_clash
        return bool(self.dead_services or self.life.unready or could_not_listen)

    @property
    def is_unlaunched(self) -> bool:
        return not self.life.exits and not self.in_test

    @property
    def must_finish(self) -> bool:
        return not self.expect.may_give_up

    @property
    def runs_again(self) -> bool:
        return bool(self.run.scenario.rerun) or self.run.scenario.copies > 1

    @property
    def expects_an_ending(self) -> bool:
        return (self.expect.exit, self.expect.receipt, self.expect.output) != (None, None, Output())

    @property
    def cannot_see_objects(self) -> bool:
        return not self.run.shows_every_object and not self.run.source.is_replay

    @property
    def silence(self) -> Silence | None:
        """Among several files, such as rotated cassettes, an empty one is normal unless we launched its agent."""
        run, traffic = self.run, self.traffic
        if traffic.is_present or self.never_began or (self.any_run_has_traffic and not self.life.launches):
            return None
        obstacle = traffic.failed_handshakes or self.life.blocked or traffic.unanswered
        is_explained = bool(obstacle or run.source.foreign or (self.failures and len(run)))
        failed = None if self.failures else run.last_failure
        return Silence(bool(run.scenario.seed), len(run) > 0, is_explained, failed)

    # What stood in the agent's way.

    def blocked(self, protocol: str) -> list[UnseenConnection]:
        return [each for each in self.life.blocked if each.protocol == protocol]

    @property
    def blocked_connections(self) -> list[UnseenConnection]:
        return [each for each in self.life.blocked if each.protocol not in ("program", "tls")]

    def failed_handshakes(self, *, reached: bool) -> list[str]:
        return [host for host in self.traffic.failed_handshakes if (host in self.traffic.reached) == reached]

    def unanswered(self, kind: ProblemKind) -> list[Unanswered]:
        return [each for each in self.traffic.unanswered if each.problem.kind == kind]

    def network_failures(self, *, needed: bool) -> list[Unanswered]:
        """A lost answer is for the audit to judge, and an agent that succeeds could do without the host."""
        return [
            each
            for each in self.unanswered("network")
            if bool(self.failures or (each.is_to_default_api and not each.event.sent)) == needed
        ]

    @property
    def decisive_stall(self) -> Stalled | None:
        at = self.failures[0].at if self.failed_by_itself else None
        stall = None if at is None else self.life.stall_during(at, at)
        return self.traffic.stalled_write or (stall and Stalled(stall))

    @property
    def handler_gave_up(self) -> bool:
        """A handler that refuses an event while a fault keeps it from its work has given up, safely."""
        fault = self.traffic.last_fault
        return fault is not None and any(each.status or each.at < fault for each in self.life.deliveries)

    # How the agent ended.

    @cached_property
    def failures(self) -> list[Exit]:
        return [each for each in self.life.exits if each.failed]

    @property
    def met_a_fault(self) -> bool:
        return self.traffic.last_fault is not None

    @property
    def failed_by_itself(self) -> bool:
        return bool(self.failures) and not self.met_a_fault and self.expect.exit is None

    @property
    def timed_out_after_fault(self) -> bool:
        timed_out = any(each.ended_by == "timeout" for each in self.life.exits)
        return timed_out and self.met_a_fault and not self.life.was_interrupted

    @property
    def unprovoked_failure(self) -> AgentFailure | None:
        if not (exit := self._unexpected_failure) or self._is_provoked:
            return None
        host = self.traffic.stand_in_host
        return AgentFailure(exit, host, None if host else self.run.last_failure)

    @property
    def done_but_failed(self) -> AgentFailure | None:
        if not (exit := self._unexpected_failure) or not self._is_provoked:
            return None
        done = next((each for each in self.balance.effects if each.certain and each.moves_money), None)
        return AgentFailure(exit, done=done) if done else None

    @property
    def _unexpected_failure(self) -> Exit | None:
        """A status is judged by other rules if the scenario or a replayed recording says what it should be."""
        is_judged = self.expect.exit is not None or self.run.source.is_replay
        return next((each for each in self.failures[:1] if each.ended_by or not is_judged), None)

    @property
    def _is_provoked(self) -> bool:
        """One of two runs or copies may fail because the other has done the work."""
        return self.met_a_fault or (self.runs_again and len(self.failures) < len(self.life.exits))

    # What it did, and what it said.

    def lucky_retries(self, *, after_commit: bool) -> list[Anomaly]:
        """Another tool's recording does not say what the agent was shown."""
        lucky = (each for each in self.anomalies if each.was_lucky and not each.accepted)
        return [each for each in lucky if each.hid_a_commit == after_commit and not self.run.source.foreign]

    @property
    def invented_ids(self) -> InventedIds | None:
        ids = self.run.invented_ids[:_MOST_IDS] if self.expect.receipt and self.life.exits else []
        return InventedIds(ids, self.expect.receipt == "none") if ids else None

    @property
    def names_leftovers(self) -> bool:
        """Whether the ids that seem invented all come from an earlier run."""
        return bool(self.invented_ids and self.life.leftover_ids.issuperset(self.invented_ids.ids))

    @cached_property
    def claim(self) -> Exit | None:
        return next((e for e in self.life.last_exits if claims_success(e, self.expect.success_output)), None)

    @property
    def possible_claim(self) -> Exit | None:
        text = self.expect.success_output or self.expect.usual_output
        unusual = (each for each in self.life.last_exits if not claims_success(each, text))
        return next((each for each in unusual if ends_like_success(each, text)), None)

    @property
    def unclear_claim(self) -> MissingWork | None:
        """It ended as usual with an effect missing. We cannot tell "Sweep finished" from "Refunded".

        That claimed nothing if the agent had stored its work, and a retry took the work up or met a fault on the way.
        """
        life = self.life
        for began, ended in pairwise([0, *life.reruns, math.inf]):
            exits = (each for each in life.exits if began < each.at < ended)
            if not (usual := next((e for e in exits if claims_success(e, self.expect.usual_output)), None)):
                continue
            last = max((each.seq for each in self.run.events() if each.started < ended), default=0)
            shortfall = Balance(self.history, self.run, self.expect.effects, last_seq=last).shortfall(
                is_sure=True
            )
            retries = self.run.events(life.reruns[0]) if life.reruns and life.has_stored else ()
            if shortfall and not any(each.fault or _tries(each, shortfall.lacking) for each in retries):
                return MissingWork(shortfall, self._broken, usual)
        return None

    def missing_work(self, claim: Exit | None) -> MissingWork | None:
        shortfall = claim and self.balance.shortfall(is_sure=True)
        return shortfall and MissingWork(shortfall, self._broken, claim)

    @property
    def lost_work(self) -> MissingWork | None:
        """The agent ran again, met no fault, and did not even try what was missing."""
        ran_again = len(self.life.last_exits) < len(self.life.exits)
        if not (ran_again and (shortfall := self.balance.shortfall(is_sure=True)) and shortfall.lacking):
            return None
        lacking = shortfall.lacking
        began = self.life.last_round_began
        retried = self.run.events(min([began, *self.life.reruns]))
        if any(each.fault or (each.started > began and _tries(each, lacking)) for each in retried):
            return None
        is_keyless = any(_tries(each, lacking) and not each.request.keys.honoured for each in self._broken)
        return MissingWork(shortfall, self._broken, is_keyless=is_keyless)

    @cached_property
    def _broken(self) -> list[Event]:
        faulted = (each for each in self.run.events() if each.fault)
        return self.run.cite(each.seq for each in faulted if not behaviour_of(each.fault).only_slows)


def _tries(event: Event, lacking: list[Declared]) -> bool:
    name, amount = event.request.operation.name, event.request.amount
    return any(
        (wanted.operation == name and (amount is None or wanted.amount in (None, amount)))
        or (wanted.operation, name) in _STEPS_TOWARDS
        for wanted in lacking
    )
