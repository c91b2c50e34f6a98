"""Finds out what a tunnel carries, from how it opens, and sends it where the gate says."""

import asyncio
import contextlib
import re
from dataclasses import dataclass, field
from typing import Literal

from mitmproxy.proxy.layers.tls import parse_client_hello
from msgspec.structs import replace

from retrytrap.agent import trees
from retrytrap.net.dial import Dial
from retrytrap.net.gate import Gate

# "proxy": the client believes that it has reached a proxy of its own. "": it has not said enough yet.
Way = Literal["", "http", "proxy", "tls", "mail", "inside", "relay", "refuse"]

_REQUEST = re.compile(rb"[A-Z-]{1,20} (\S+) HTTP/1\.[01]\r?\n")
_START_OF_REQUEST = re.compile(rb"[A-Z-]{1,20}(?: [^\s\0]*(?: [HTP/1.0]{0,8}\r?)?)?")
_HTTP2 = b"PRI * HTTP/2.0"
_FIRST_WORD_SECONDS = 0.25
_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 0.5, 5.0


@dataclass
class Tunnel:
    gate: Gate
    dial: Dial
    protocol: str = field(default="", init=False)  # what the opening has shown, for the gate's note

    async def way_of(self, said: bytes, heard: asyncio.Event, *, in_tls: bool) -> Way:
        """`said` is what the client has sent so far, and `heard` is set when there is more."""
        gate, dial = self.gate, self.dial
        if not in_tls and (gate.passes(dial) or (dial.is_mail and not gate.stands_in_for(dial))):
            return "relay" if gate.passes(dial) or gate.may_relay(dial) else "refuse"
        if said and dial.guard and not in_tls:
            gate.expect(dial)
        if request := _REQUEST.match(said):
            return "http" if request[1].startswith((b"/", b"*")) else "proxy"
        if _START_OF_REQUEST.fullmatch(said):
            return ""
        if not dial.guard and await gate.stays_inside(dial):
            return "inside" if said else ""
        if said.startswith(b"\x16\x03") and not in_tls:
            return self._way_of_tls(said)
        if said.startswith(_HTTP2):
            self.protocol = "grpc"
        elif not said and not await self._awaits_greeting(heard, in_tls=in_tls):
            return ""
        if self.protocol == "smtp" and gate.stands_in_for(dial):
            gate.expect(dial)
            return "mail"
        return "relay" if gate.may_relay(dial) and not in_tls else "refuse"

    def _way_of_tls(self, said: bytes) -> Way:
        gate, dial = self.gate, self.dial
        try:
            hello = parse_client_hello(said)
        except ValueError:
            return "refuse"
        if not hello:
            return ""
        if hello.sni and dial.guard and gate.passes(named := replace(dial, name=hello.sni.lower())):
            gate.explained(dial)
            self.dial = named
            return "relay"
        offers = set(hello.alpn_protocols)
        # A gRPC client offers nothing but HTTP/2. So do a few others, which we serve where we know the host.
        if b"h2" in offers and b"http/1.1" not in offers and not gate.answers_for(dial.request):
            self.protocol = "grpc"
            return "relay" if gate.may_relay(dial) else "refuse"
        if dial.guard and not dial.protocol and not offers & {b"h2", b"http/1.1"} and gate.may_relay(dial):
            return "relay"  # such as Redis over TLS
        # Node refuses a certificate by hanging up after the handshake.
        gate.expect(replace(dial, protocol="tls"))
        return "tls"

    async def _awaits_greeting(self, heard: asyncio.Event, *, in_tls: bool) -> bool:
        """Whether a silent client waits for the server to speak first, as in SMTP or MySQL, and is not just slow."""
        if self.dial.protocol == "smtp" or (self.dial.is_mail and in_tls):
            self.protocol = "smtp"
            return True
        if self.dial.protocol:
            return False
        speaking = asyncio.create_task(heard.wait())
        waiting = asyncio.create_task(
            self._until_sure(may_dial=self.gate.may_relay(self.dial) and not in_tls)
        )
        try:
            await asyncio.wait([speaking, waiting], return_when=asyncio.FIRST_COMPLETED)
        finally:
            speaking.cancel()
            waiting.cancel()
        return not heard.is_set()

    async def _until_sure(self, *, may_dial: bool) -> None:
        """Sets the protocol from the real server's greeting. If we may not dial it, long silence means SMTP."""
        await asyncio.sleep(_FIRST_WORD_SECONDS)
        if may_dial:
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_connection(
                    self.dial.address or self.dial.name, self.dial.port
                )
                with contextlib.closing(writer):
                    self.protocol = "smtp" if (await reader.read(3)) == b"220" else ""
                    return
        # On a busy machine a client may be slow to speak, but then it is not asleep.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_SILENCE_SECONDS):
                await asyncio.sleep(_SILENCE_SECONDS)
                while not (pids := self.gate.pids()) or (await asyncio.to_thread(trees.usage, pids)).running:
                    await asyncio.sleep(_FIRST_WORD_SECONDS)
        self.protocol = "" if may_dial else "smtp"
