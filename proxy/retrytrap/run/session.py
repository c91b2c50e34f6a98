"""One run and its cassette: wires the pipeline to a twin, an outside upstream or a recording."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from retrytrap.audit.streaming import StreamingAuditor
from retrytrap.cassette.reader import read_cassette
from retrytrap.faults.plan import FaultPlan
from retrytrap.faults.rules import Rule
from retrytrap.llm.recorded import RecordedModel
from retrytrap.model.errors import InputError
from retrytrap.model.findings import Finding
from retrytrap.model.recording import Exchange, Header, Note, Recording
from retrytrap.model.results import Check, Report
from retrytrap.net.forwarder import Forwarder
from retrytrap.pipeline.cassettes import Rotation
from retrytrap.pipeline.core import Pipeline, Responder
from retrytrap.pipeline.delivery import Delivery
from retrytrap.pipeline.recorder import Recorder
from retrytrap.pipeline.responders import Barrier, ReplayResponder, UpstreamResponder
from retrytrap.pipeline.safety import Answers, Safety, SentOnce
from retrytrap.pipeline.upstreams import Upstreams
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.providers.requests import ApiRequest
from retrytrap.redact import Redactor, secrets_in
from retrytrap.replay import Replayer
from retrytrap.run import outside_upstream
from retrytrap.run.guard import gate_for
from retrytrap.run.header import header_for, starts_afresh
from retrytrap.run.options import Options
from retrytrap.run.ports import RunPorts
from retrytrap.run.status import SessionStatus
from retrytrap.run.webhooks import WebhookSender
from retrytrap.scenario.schema import Scenario
from retrytrap.stand_in import StandIn
from retrytrap.twin import Twin
from retrytrap.twin.ids import twin_ids
from retrytrap.twin.periods import DAY
from retrytrap.verdict.judge import judge
from retrytrap.verdict.pending_work import awaited_request, needs_retry
from retrytrap.verdict.replayed import compare

T = TypeVar("T")

# As long as Stripe's SDKs wait. An answer that is still due may be the only proof of a commit.
_DRAIN_SECONDS = 80.0
_HURRIED_DRAIN_SECONDS = 5.0
_DAY_LATER = DAY + 3600
# A fault that has held a request this long is likely to go on holding it.
_HELD_SECONDS = 0.5


class Session:
    """Made by `Session.open`. `LaunchedSession` describes the methods that a launcher calls."""

    def __init__(
        self,
        scenario: Scenario | None,
        options: Options,
        forwarder: Forwarder,
        cassette: Path,
        command: Sequence[str],
        rotation: Rotation | None,
    ) -> None:
        self.scenario = scenario or Scenario()
        self.options = options
        self.on_duplicate: Callable[[Finding], None] | None = None
        # Waits until the listeners have handed over all that agents have sent.
        self.catch_up: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        self.providers = options.config.providers()
        self.twin: Twin | None = None
        self._replayer = options.replay and Replayer(options.replay, self.providers, options.config.replay)
        self._forwarder = forwarder
        rules = self.scenario.faults
        if self._replayer:
            rules = [replace(rule, optional=True) for rule in rules if rule.behaviour.pause == "at-barrier"]
        self._plan = FaultPlan(rules, options.fault_seed)
        allowed = (*options.allow_writes, *options.config.allow_writes)
        self._safety = Safety(
            self.providers, options.repeats or _can_repeat(self.scenario), options.routes, allowed
        )

        redactor = Redactor(options.config.redact, secrets_in(os.environ | self.scenario.env))
        header = header_for(scenario, options, redactor, command)
        self._auditor = StreamingAuditor(header, self.providers, options.config.audit)
        self.ports = RunPorts(options.services, self.scenario.webhook)
        self.recorder = Recorder(cassette, header, redactor, rotation=rotation, on_finished=self._audit)
        self.webhooks = WebhookSender(self.scenario.webhook, self.ports.webhook_url, self.recorder, forwarder)
        # Until the services are ready.
        self.webhooks.paused = bool(options.services.commands or options.services.ready)
        self._seed_warnings: list[Check] = []
        self._crashed_at: int | None = None  # after how many exchanges
        self.delivery = Delivery(self.recorder, options.timed)
        self.barrier = Barrier(self.recorder.clock)
        self.pipeline = Pipeline(self._responder(header), self.delivery, self.providers, self._safety)
        self.gate = gate_for(options, self._safety, forwarder.routes, self.recorder, self.ports)

    @classmethod
    async def open(
        cls,
        scenario: Scenario | None,
        options: Options,
        forwarder: Forwarder,
        cassette: Path,
        command: Sequence[str] = (),
        rotation: Rotation | None = None,
    ) -> "Session":
        warnings: list[Check] = []
        if scenario and not options.offline:
            scenario, warnings = await outside_upstream.prepare(scenario, options, forwarder)
        session = await asyncio.to_thread(cls, scenario, options, forwarder, cassette, command, rotation)
        session._seed_warnings = warnings
        session.webhooks.start()
        return session

    @property
    def rules(self) -> list[Rule]:
        return self._plan.rules

    def arm(self, rule: Rule) -> None:
        if self._replayer:
            raise InputError("a replay has only its recorded faults. Use the twin to try others.")
        if not self.twin:
            outside_upstream.check_rule(rule)
        self._safety.repeats = True
        self._plan.arm(rule)

    def act_on_twin(self, action: Callable[[Twin], T]) -> T:
        """Has a customer, a bank or time act on the twin, and delivers the events that follow."""
        if not self.twin:
            raise InputError("only the twin can simulate a customer, a bank or the passing of time.")
        result = action(self.twin)
        if self.scenario.webhook:
            self.webhooks.post(self.twin.take_events())
        return result

    def crashed(self) -> None:
        """The command, or a service, is about to be killed and started again."""
        self._crashed_at, self.webhooks.is_up = self.recorder.exchanges, False
        self._next_round()

    async def rerun(self) -> None:
        # A service that has sent nothing since its crash has yet to have its round.
        if not (self.options.services.commands and self._crashed_at == self.recorder.exchanges):
            self._next_round()
        self._crashed_at = None
        self.webhooks.rerun()

    async def status(self) -> SessionStatus:
        tally = self.pipeline.tally
        return SessionStatus(
            busy=not (self.pipeline.idle and self.webhooks.idle),
            requests=tally.requests,
            writes=tally.writes,
            failed=tally.refused or tally.has_failed,
            held=self.pipeline.awaiting_agent > _HELD_SECONDS,
            webhook_reached=self.webhooks.reached,
        )

    async def commit_held_writes(self) -> None:
        await self.pipeline.responder.settle()

    async def awaited_request(self, may_be_slow: bool) -> str:
        recording, failed = (await self._so_far())[-1], self.pipeline.tally.failed
        return await asyncio.to_thread(awaited_request, recording, self.options.config, failed, may_be_slow)

    async def needs_retry(self, retried: bool) -> bool:
        recording = (await self._so_far())[-1]
        return await asyncio.to_thread(needs_retry, recording, self.options.config, retried=retried)

    async def note(self, note: Note) -> None:
        await self.catch_up()
        note = replace(note, at=self.recorder.clock.now())
        self._auditor.notes.append(replace(note, text=""))
        await self.recorder.long_note(note)
        if self.twin and self.scenario.expect.receipt:
            named = dict.fromkeys(re.findall(DEFAULT_PROVIDER.receipt_id, note.text))
            for id in await asyncio.to_thread(twin_ids, [id for id in named if not self.twin.get(id)]):
                self.recorder.note(Note(kind="leftover", at=note.at, text=id))

    async def close(self, *, hurry: bool = False) -> None:
        try:
            await self.webhooks.stop()
            await self.pipeline.drain(_HURRIED_DRAIN_SECONDS if hurry else _DRAIN_SECONDS, self.catch_up)
            self.gate.close(was_restarted=self._plan.round > 1)
            for note in await self._closing_notes():
                self.recorder.note(note)
        finally:
            self.ports.close()
            await self.recorder.close()

    async def flush(self) -> None:
        """Returns once the cassettes hold all that agents have sent so far."""
        await self.catch_up()
        await self.recorder.flush()

    async def peek(self) -> Report:
        """The result, were the session to end now."""
        *earlier, latest = await self._so_far()
        notes = [*latest.notes, *await self._closing_notes()]
        latest = replace(latest, sealed=not self.recorder.failure, notes=notes)
        return await asyncio.to_thread(self.report, [*earlier, latest])

    def recordings(self) -> list[Recording]:
        """Of rotated cassettes, those that have not been moved away."""
        *earlier, latest = self.recorder.cassettes.paths
        return [read_cassette(path) for path in (*filter(Path.exists, earlier), latest)]

    def report(self, recordings: list[Recording] | None = None) -> Report:
        recordings, config = recordings or self.recordings(), self.options.config
        failures = filter(None, (self.recorder.failure, *self.pipeline.errors))
        checks = [Check(level="error", code="error", title=failure) for failure in failures]
        checks += self._seed_warnings
        if moved := len(self.recorder.cassettes.paths) - len(recordings):
            title = f"rotated cassettes that were moved away are not in this result: {moved}"
            checks.append(
                Check(
                    level="inconclusive",
                    code="moved",
                    title=title,
                    advice="Run `retrytrap audit` on all of them together.",
                )
            )
        if self._replayer and self.options.replay:
            checks += compare(
                self.options.replay, recordings[-1], self._replayer.unused(), self.providers, config.audit
            )
        report = judge(recordings, config, checks=checks, accepted=self.options.accepted)
        report.cassettes = [recording.path for recording in recordings]
        return report

    def _next_round(self) -> None:
        self._plan.round += 1
        if self.scenario.day_later:
            self.pipeline.responder.pass_time(_DAY_LATER)

    async def _so_far(self) -> list[Recording]:
        await self.flush()
        return await asyncio.to_thread(self.recordings)

    def _responder(self, header: Header) -> Responder:
        options = self.options
        if self._replayer and options.replay:
            self.webhooks.repeat(options.replay)
            mailed = any(note.kind == "tunnel" and "smtp" in note.protocol for note in options.replay.notes)
            mail = StandIn(self.providers) if mailed else None
            return ReplayResponder(
                self._replayer, self.recorder, self._plan, self.barrier, options.timed, mail
            )
        upstreams = Upstreams(self.recorder, self._forwarder.forward, self._safety, StandIn(self.providers))
        upstreams.is_routed_to_stand_in = self._forwarder.routes.has_stand_in
        upstreams.is_disturbed = lambda: self._plan.has_fired or self._plan.round > 1
        if (is_shared := options.repeats or self.scenario.runs > 1) or _starts_again(self.scenario):
            answers, has_copies = options.answers if is_shared else Answers(), self.scenario.copies > 1
            upstreams.sent_once = SentOnce(
                answers, lambda: self._plan.round, upstreams.is_disturbed, has_copies
            )
        if options.model:
            upstreams.model = RecordedModel(options.model, options.model_miss)
        if options.upstream == "twin":
            # A still clock makes runs alike. Today's last second is after any "since" that an agent asks for.
            now = self.scenario.clock or (time.time() // DAY + 1) * DAY - 1
            twin = self.twin = upstreams.twin = Twin(self.scenario.seed, clock=lambda: now)
            if self.scenario.webhook:
                self.webhooks.seed(twin.take_events())
                upstreams.after_twin = lambda: self.webhooks.post(twin.take_events())
        elif starts_afresh(self.scenario):
            upstreams.key_prefix = f"{header.id[:12]}-"
        return UpstreamResponder(upstreams, self._plan, self.barrier)

    def _audit(self, exchange: Exchange, api_request: ApiRequest) -> None:
        if not self.on_duplicate:
            return
        for finding in self._auditor.add(exchange, api_request):
            finding.accepted = finding.id in self.options.accepted
            if not finding.accepted:
                self.on_duplicate(finding)

    async def _closing_notes(self) -> list[Note]:
        at = self.recorder.clock.now()
        notes = [Note(kind="unfired", at=at, text=str(rule)) for rule in self._plan.unfired()]
        return notes + [Note(kind="object", at=at, text=text) for text in await self._final_objects()]

    async def _final_objects(self) -> list[str]:
        ids, kinds = self.scenario.watched_objects(), self.scenario.watched_kinds()
        if self._replayer and self.options.replay:
            return [note.text for note in self.options.replay.notes if note.kind == "object"]
        if self.twin:
            found = [*map(self.twin.get, ids), *(each for kind in kinds for each in self.twin.objects(kind))]
            return [msgspec.json.encode(each).decode() for each in found if each]
        return await outside_upstream.final_objects(self.scenario, self.options, self._forwarder)


def _starts_again(scenario: Scenario) -> bool:
    return (
        bool(scenario.rerun) or scenario.copies > 1 or any(rule.behaviour.crashes for rule in scenario.faults)
    )


def _can_repeat(scenario: Scenario) -> bool:
    return bool(scenario.faults or scenario.seed or scenario.rerun or scenario.copies * scenario.runs > 1)
