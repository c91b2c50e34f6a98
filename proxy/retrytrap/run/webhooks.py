"""Sends the twin's events to a webhook endpoint, signed, and retries until they are accepted."""

import asyncio
import time
from collections import deque
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

import msgspec

from retrytrap.model.http import Request
from retrytrap.model.recording import Note, Recording
from retrytrap.net.forwarder import Forwarder, Unreachable
from retrytrap.net.sockets import listen
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.recorder import Recorder
from retrytrap.scenario.schema import Webhook
from retrytrap.twin.webhooks import sign

# Stripe retries for three days. Nobody waits that long for a test.
_WAITS = (0, 0.2, 0.4, 0.8, 1.6)
_START_UP_SECONDS = 60


class WebhookSender:
    def __init__(self, webhook: Webhook | None, recorder: Recorder, forwarder: Forwarder) -> None:
        self.delivered = 0
        self.answered = False  # whether the endpoint has ever answered, if only to refuse
        self._webhook = webhook
        self._recorder = recorder
        self._forwarder = forwarder
        # (the number of requests that must come first, payload)
        self._queue: deque[tuple[int, bytes]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._url = webhook and (webhook.url or f"http://127.0.0.1:{_free_port()}/webhook")

    @property
    def idle(self) -> bool:
        return not self._queue

    def environment(self) -> dict[str, str]:
        if not self._webhook or not self._url:
            return {}
        port = str(urlsplit(self._url).port or "")
        return {"STRIPE_WEBHOOK_SECRET": self._webhook.secret, "RETRYTRAP_WEBHOOK_PORT": port}

    def post(self, events: list[dict[str, Any]]) -> None:
        self.queue(events)
        self.start()

    def start(self) -> None:
        if self._queue and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._work())

    def queue(self, events: list[dict[str, Any]]) -> None:
        if not self._webhook:
            return
        patterns, delivery = self._webhook.events or ["*"], self._webhook.delivery
        wanted = [event for event in events if any(fnmatchcase(event["type"], name) for name in patterns)]
        for event in wanted[::-1] if delivery == "reversed" else wanted:
            self._queue += [(0, msgspec.json.encode(event))] * (2 if delivery == "twice" else 1)

    def repeat(self, recording: Recording) -> None:
        """Queues what was accepted when recorded, each after as many requests as then."""
        for note in recording.notes:
            if note.kind == "webhook" and _accepted(note.status):
                earlier = sum(exchange.started < note.at for exchange in recording.exchanges)
                self._queue.append((earlier, note.text.encode()))

    async def stop(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        if self._queue and not self.delivered:
            self._give_up(self._queue[0][1])

    async def _work(self) -> None:
        while self._queue:
            after_requests, payload = self._queue[0]
            await self._await_requests(after_requests)
            for wait in _WAITS:
                await asyncio.sleep(wait)
                if _accepted(await self._deliver(payload)):
                    self.delivered += 1
                    break
            else:
                self._give_up(payload)
            self._queue.popleft()

    async def _await_requests(self, count: int) -> None:
        await self._recorder.clock.wait(_START_UP_SECONDS, lambda: self._recorder.exchanges < count)

    async def _deliver(self, payload: bytes) -> int | None:
        """Waits for an endpoint that has yet to listen, unless an earlier event has found it."""
        assert self._webhook and self._url
        url = urlsplit(self._url)
        deadline = time.monotonic() + (0 if self.delivered else _START_UP_SECONDS)
        while True:
            headers = [
                ("Content-Type", "application/json; charset=utf-8"),
                ("Stripe-Signature", sign(payload, self._webhook.secret, int(time.time()))),
            ]
            request = Request(
                method="POST", host="", path=url.path or "/", query=url.query, headers=headers, body=payload
            )
            note = Note(kind="webhook", at=self._recorder.clock.now(), text=payload.decode())
            try:
                note.status = (await self._forwarder.fetch(request, f"{url.scheme}://{url.netloc}")).status
            except Unreachable as error:
                if not error.sent and time.monotonic() < deadline:
                    await asyncio.sleep(POLL_SECONDS)
                    continue
            self.answered |= note.status is not None
            self._recorder.note(note)
            return note.status

    def _give_up(self, payload: bytes) -> None:
        text = f"{msgspec.json.decode(payload)['type']} at {self._url}"
        self._recorder.note(Note(kind="undelivered", at=self._recorder.clock.now(), text=text))


def _accepted(status: int | None) -> bool:
    return status is not None and 200 <= status < 300


def _free_port() -> int:
    with listen("127.0.0.1", 0, "port") as sock:
        return int(sock.getsockname()[1])
