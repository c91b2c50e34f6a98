"""What is observed of the files in v1/. The release's answers to the same questions are in v1/reported.json."""

import hashlib
import json
import os
import subprocess
import sys
import typing
from pathlib import Path

from click.testing import CliRunner
from ruamel.yaml import YAML

import retrytrap
from retrytrap.cli import main

HERE = Path(__file__).parent
V1 = HERE / "v1"
TOML, PYPROJECT = "settings/retrytrap.toml", "settings/pyproject.toml"

CASSETTES = [
    f"{name}.cassette" for name in ("blind", "keyed", "twice", "faults", "mcp", "stream", "bank", "webhook")
]
RECORDINGS = [*CASSETTES, "blind.json"]
SCENARIOS = ["every-key.yaml", "derived.yaml", "explored.yaml"]
AUDITS = RECORDINGS + [
    f"{name}.cassette --config {config}" for name in ("twice", "bank") for config in (TOML, PYPROJECT)
]
RUNS = ["every-key.yaml keyed", "derived.yaml blind"]
COMMANDS = [
    "audit keyed.cassette",
    "audit twice.cassette",
    "audit keyed.cassette missing.cassette",
    "audit mcp.cassette twice.cassette",
    "replay blind.cassette -- python agent.py blind",
    "replay blind.json -- python agent.py keyed",
    "replay mcp.cassette -- python agent.py mcp",
    "replay stream.cassette -- python agent.py stream",
    "replay webhook.cassette -- python agent.py webhook",
    f"replay bank.cassette --config {TOML} -- python agent.py bank",
    "run explored.yaml -- python agent.py blind",
]


def environment():
    """A bare `python` keeps this machine's paths out of cassettes."""
    return os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}


def python(line):
    command = [sys.executable, "-m", *line.split()]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)


def cli(line):
    """A command that starts no agent runs in this process, which is quicker."""
    if " -- " in line:
        return python(f"retrytrap {line}")
    result = CliRunner().invoke(main, line.split())
    return subprocess.CompletedProcess(line, result.exit_code, result.stdout, result.stderr)


def reported(line):
    """Runs a command. Gives the finished process, and its JSON report."""
    name, rest = line.split(" ", 1)
    Path("report.json").unlink(missing_ok=True)
    done = cli(f"{name} --json report.json {rest}")
    assert Path("report.json").exists(), done.stderr
    return done, json.loads(Path("report.json").read_text())


def values(thing):
    """Every public field and property, as JSON. Bodies, header lists and long texts are digests, to be small."""
    if isinstance(thing, bytes) or (isinstance(thing, str) and len(thing) > 200):
        data = thing.encode() if isinstance(thing, str) else thing
        return f"{len(data)}:{hashlib.sha256(data).hexdigest()[:12]}"
    if isinstance(thing, str | int | float | None):
        return thing
    if isinstance(thing, dict):
        return {key: values(value) for key, value in thing.items()}
    if hasattr(thing, "__len__"):
        return [values(item) for item in thing]
    found = {name: values(getattr(thing, name)) for name in attributes(type(thing))}
    return found | ({"headers": values(json.dumps(found["headers"]).encode())} if "headers" in found else {})


def attributes(cls):
    """The type of each public field and property: a reader cannot tell the two apart."""
    hints = typing.get_type_hints(cls)
    for name in dir(cls):
        if isinstance(member := getattr(cls, name, None), property) and not name.startswith("_"):
            hints[name] = typing.get_type_hints(member.fget).get("return")
    return {name: hint for name, hint in hints.items() if not name.startswith("_")}


def verdict(report, *, fresh=False):
    """A report without its prose. A fresh run has new ids, and may be warned of a busy machine."""
    keys = (
        "kind operation target excess excess_at_most excess_count applied applied_at_most plausible accepted"
    )
    return {key: report[key] for key in ("result", "totals", "coverage", "runs", "exchanges")} | {
        "findings": [
            {key: finding[key] for key in keys.split() + ["id"] * (not fresh)}
            | {"steps": [step["seq"] for step in finding["steps"]]}
            for finding in report["findings"]
        ],
        "checks": sorted(
            f"{check['level']} {check['code']}"
            for check in report["checks"]
            if not (fresh and check["level"] in ("warning", "note"))
        ),
    }


def recording(name):
    return values(retrytrap.read_recording(name))


def audit(line):
    name, _, config = line.partition(" --config ")
    report = retrytrap.audit_files(name, config=config or None)
    return verdict(values(report)) | {"status": report.exit_status}


def scenario(name):
    done = cli(f"scenarios {name}")
    assert done.returncode == 0, done.stderr
    return YAML(typ="safe").load(done.stdout)


def run(line):
    name, agent = line.split()
    return verdict(values(retrytrap.run_scenario(name, [sys.executable, "agent.py", agent])), fresh=True)


def command(line):
    done, report = reported(line)
    fresh = not line.startswith("audit")
    # What an agent prints on replay comes from the tape.
    output = {"output": done.stdout} if line.startswith("replay") else {}
    return verdict(report, fresh=fresh) | {"status": done.returncode} | output


QUESTIONS = {recording: RECORDINGS, audit: AUDITS, scenario: SCENARIOS, run: RUNS, command: COMMANDS}
