"""The hosts for which a client refused our certificate."""

from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange, Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.verdict.no_traffic import explain_no_traffic


class FailedHandshakes:
    def __init__(self, recording: Recording, providers: Providers) -> None:
        self._command = recording.header.command
        refused = {note.text.rpartition(":")[0] for note in recording.notes if note.protocol == "tls"}
        self._hosts = {
            note.text
            for note in recording.notes
            if note.kind == "handshake"
            and note.text not in refused
            and not providers.is_telemetry(Request(method="POST", host=note.text, path=""))
        }
        self._reached: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def observe(self, exchange: Exchange) -> None:
        if self._hosts:
            self._reached.add(exchange.request.host)

    def obstacles(self) -> list[Check]:
        return [self._check(host) for host in sorted(self._hosts) if self._is_cut_off(host)]

    def notes(self) -> list[Check]:
        return [self._check(host) for host in sorted(self._hosts) if not self._is_cut_off(host)]

    def _is_cut_off(self, host: str) -> bool:
        """Whether the agent was at work, and our certificate kept it from the host."""
        return bool(self._reached) and host not in self._reached

    def _check(self, host: str) -> Check:
        return Check(
            level="warning" if host in self._reached else "inconclusive",
            code="handshake",
            title=f"a TLS handshake for {host} failed",
            advice=explain_no_traffic(self._command, handshake_failed=True),
        )
