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
from retrytrap.formats.files import scratch_folder
from retrytrap.model.http import Request, json_response
from retrytrap.model.recording import NoteKind, Problem
from retrytrap.net.listener import Listener
from retrytrap.net.ports import listen
from retrytrap.net.proxy import ensure_ca, serve_proxy
from retrytrap.pipeline.interfaces import Client

NOT_INSTALLED = 77  # the exit status of a probe whose library is missing


class Probe(NamedTuple):
    name: str
    programs: tuple[str, ...]  # the first that is on PATH is used
    options: tuple[str, ...]
    source: str  # the last argument
    file_name: str = ""  # if given, the source is passed as a file of this name


_PYTHON = ("python3", "python")

_URLLIB = """
import os, platform, urllib.request
print("Python", platform.python_version())
urllib.request.urlopen(os.environ["PROBE_URL"])
"""

_STRIPE_PYTHON = f"""
import os
try:
    import stripe
except ImportError:
    raise SystemExit({NOT_INSTALLED})
print(getattr(stripe, "VERSION", None) or stripe.version.VERSION)
stripe.api_key, stripe.api_base, stripe.max_network_retries = "sk_test_doctor", os.environ["PROBE_URL"], 0
stripe.Balance.retrieve()
"""

_AIOHTTP = f"""
import asyncio, os
try:
    import aiohttp
except ImportError:
    raise SystemExit({NOT_INSTALLED})
print(aiohttp.__version__)
async def main():
    async with aiohttp.ClientSession() as session, session.get(os.environ["PROBE_URL"]):
        pass
asyncio.run(main())
"""

_FETCH = f"""
if (!globalThis.fetch) process.exit({NOT_INSTALLED});
console.log("Node", process.versions.node);
fetch(process.env.PROBE_URL).then((response) => response.text());
"""

_STRIPE_NODE = f"""
try {{ require.resolve("stripe"); }} catch {{ process.exit({NOT_INSTALLED}); }}
const Stripe = require("stripe");
console.log(Stripe.PACKAGE_VERSION);
const settings = {{ host: "127.0.0.1", port: process.env.PROBE_PORT, maxNetworkRetries: 0 }};
new Stripe("sk_test_doctor", settings).balance.retrieve();
"""

_CURL = f"""
command -v curl > /dev/null || exit {NOT_INSTALLED}
curl --version | cut -d " " -f 1-2
curl --silent --show-error "$PROBE_URL"
"""

_NET_HTTP = """
require "net/http"
puts "Ruby #{RUBY_VERSION}"
Net::HTTP.get(URI(ENV["PROBE_URL"]))
"""

_STRIPE_RUBY = f"""
begin; require "stripe"; rescue LoadError; exit {NOT_INSTALLED}; end
puts Stripe::VERSION
Stripe.api_key, Stripe.api_base, Stripe.max_network_retries = "sk_test_doctor", ENV["PROBE_URL"], 0
Stripe::Balance.retrieve
"""

# Go never takes a proxy to loopback, so this asks which proxy it would take to Stripe.
_GO = """
package main

import ("fmt"; "net/http"; "os"; "runtime")

func main() {
    fmt.Println(runtime.Version())
    stripe, _ := http.NewRequest("GET", "https://api.stripe.com", nil)
    proxy, _ := http.ProxyFromEnvironment(stripe)
    client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
    if _, err := client.Get(os.Getenv("PROBE_URL")); err != nil {
        fmt.Fprintln(os.Stderr, "error:", err)
        os.Exit(1)
    }
}
"""

_STRIPE_PHP = f"""<?php
if (is_file("vendor/autoload.php")) require "vendor/autoload.php";
if (!class_exists("Stripe\\\\Stripe")) exit({NOT_INSTALLED});
echo Stripe\\Stripe::VERSION, "\\n";
(new Stripe\\StripeClient(["api_key" => "sk_test_doctor", "api_base" => getenv("PROBE_URL")]))
    ->balance->retrieve();
"""

_JAVA = """
class Main {
    public static void main(String[] arguments) throws Exception {
        System.out.println("Java " + System.getProperty("java.version"));
        java.net.URI.create(System.getenv("PROBE_URL")).toURL().openStream().close();
    }
}
"""

PROBES = (
    Probe("Python urllib", _PYTHON, ("-c",), _URLLIB),
    Probe("stripe-python", _PYTHON, ("-c",), _STRIPE_PYTHON),
    Probe("aiohttp", _PYTHON, ("-c",), _AIOHTTP),
    Probe("Node fetch", ("node",), ("-e",), _FETCH),
    Probe("stripe-node", ("node",), ("-e",), _STRIPE_NODE),
    Probe("curl", ("sh",), ("-c",), _CURL),
    Probe("Ruby Net::HTTP", ("ruby",), ("-e",), _NET_HTTP),
    Probe("stripe-ruby", ("ruby",), ("-e",), _STRIPE_RUBY),
    Probe("Go net/http", ("go",), ("run",), _GO, "probe.go"),
    Probe("stripe-php", ("php",), ("-d", "display_errors=stderr"), _STRIPE_PHP, "probe.php"),
    Probe("JVM HttpsURLConnection", ("java",), (), _JAVA, "Main.java"),
)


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
