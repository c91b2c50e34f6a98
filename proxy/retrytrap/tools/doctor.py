"""Has each installed client make one HTTPS request, as an agent would, and says whether it arrived.

The proxy forwards nothing, and the requests name a closed port on loopback in place of Stripe.
So not even a client that goes round the proxy leaves this machine.
"""

import asyncio
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from retrytrap.agent.environment import agent_environment
from retrytrap.agent.seccomp import why_unavailable
from retrytrap.formats.folders import scratch_folder
from retrytrap.model.http import Request, json_response
from retrytrap.model.recording import NoteKind, Problem
from retrytrap.net.listener import Listener
from retrytrap.net.ports import listen
from retrytrap.net.proxy import ensure_ca, serve_proxy
from retrytrap.pipeline.interfaces import Client
from retrytrap.tools.doctor_probes import NOT_INSTALLED, PROBES, Probe

_TIMEOUT_SECONDS = 60

Status = Literal["ok", "failed", "skipped"]


class Diagnosis(NamedTuple):
    subject: str
    status: Status
    detail: str  # a version, or what went wrong and its cure

    def __str__(self) -> str:
        return f"{self.status:<8} {self.subject:<23} {self.detail}"


def doctor() -> list[Diagnosis]:
    """Uses the programs on PATH, and the SDKs that they find from the current folder."""
    ca = ensure_ca()
    clients = asyncio.run(_examine_all(ca))
    obstacle = why_unavailable()
    return [
        Diagnosis("certificate authority", "ok", str(ca)),
        *clients,
        Diagnosis("the kernel's guard", "skipped" if obstacle else "ok", obstacle or "can be used here"),
    ]


class _ArrivalLog:
    """Takes the place of a run: it sees what arrives, and records and forwards nothing."""

    def __init__(self) -> None:
        self.served = False
        self.handshake_failed = False

    async def handle(self, raw: Request, client: Client, problem: Problem | None = None) -> None:
        self.served = True
        client.respond(json_response(200, {"object": "balance"}))

    def note(self, kind: NoteKind, text: str) -> None:
        self.handshake_failed |= kind == "handshake"

    def our_fault(self, error: Exception, *, unrecorded: bool = False) -> Problem:
        return Problem("error", repr(error))


async def _examine_all(ca: Path) -> list[Diagnosis]:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, so that nothing else can listen there
        port = closed.getsockname()[1]
        return [await _examine(probe, port, ca) for probe in PROBES]


async def _examine(probe: Probe, port: int, ca: Path) -> Diagnosis:
    program = next(filter(None, map(shutil.which, probe.programs)), None)
    if not program:
        return Diagnosis(probe.name, "skipped", f"{probe.programs[0]} is not on PATH")
    arrivals, sock = _ArrivalLog(), listen("127.0.0.1", 0, "port")
    # NO_PROXY cannot exempt Stripe, so here it must not exempt the port that stands for Stripe.
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    env |= agent_environment(env, proxy=f"http://127.0.0.1:{sock.getsockname()[1]}", ca=ca, offline=True)
    env |= {"PROBE_PORT": str(port), "PROBE_URL": f"https://127.0.0.1:{port}"}
    async with serve_proxy(sock, Listener(lambda: arrivals, routes=None)):
        try:
            ended = await asyncio.to_thread(_run, program, probe, env)
        except (OSError, subprocess.TimeoutExpired) as error:
            return Diagnosis(probe.name, "failed", f"{program} did not run to its end: {error}")
    return Diagnosis(probe.name, *_conclude(ended, arrivals))


def _run(program: str, probe: Probe, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    with scratch_folder() as folder:
        source = probe.source
        if probe.file_name:
            source = os.path.join(folder, probe.file_name)
            Path(source).write_text(probe.source)
        return subprocess.run(
            [program, *probe.options, source],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )


def _conclude(ended: subprocess.CompletedProcess[str], arrivals: _ArrivalLog) -> tuple[Status, str]:
    version = ended.stdout.partition("\n")[0]
    if ended.returncode == NOT_INSTALLED:
        return "skipped", f"{ended.args[0]} cannot load this library"
    if arrivals.served and ended.returncode == 0:
        return "ok", version
    if arrivals.served:
        cause = "It reached the proxy, then failed."
    elif arrivals.handshake_failed:
        cause = "It refused retrytrap's certificate: have it trust the file named by $RETRYTRAP_CA_BUNDLE."
    else:
        cause = (
            "It never reached the proxy: run such an agent with --isolate, so that it cannot reach Stripe."
        )
    complaints = [line.strip() for line in ended.stderr.splitlines() if _is_complaint(line)]
    return "failed", " ".join([cause, *complaints[-1:]])


def _is_complaint(line: str) -> bool:
    return any(word in line.lower() for word in ("error", "exception", "curl:"))
