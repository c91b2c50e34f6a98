"""Real processes: what reaches the files, and whether it replays."""

import json
import sys
from pathlib import Path

import pytest

from retrytrap.cassette.journal import Journal
from retrytrap.cassette.text_form import read_text_cassette
from tests.redact.messages import CARD, IBAN, REFERENCE, b64
from tests.support.command import cli, judged

FOLDER = Path(__file__).parent
AGENT = [sys.executable, FOLDER / "agent.py"]
ENV = {"NPM_TOKEN": "npm_" + "PlantedEnv0123456789abcdef"}
ANSWERS = {"/payee": {"account_number": "000555512345", "iban": IBAN}, "/order": {"label": REFERENCE}}


def shop(incoming):
    incoming.send(ANSWERS.get(incoming.path, {"id": len(incoming.server.seen)}))


def test_no_secret_reaches_a_file_and_the_recording_replays(here, upstream):
    (here / "shop.yaml").write_text("env: {DB_PASS: PlantedDb0123}\n")
    command = ["--", *AGENT, "ordinary,secret,loud", "-u", "bob:PlantedLogin"]
    reports = ["--json", "out.json", "--junit", "out.xml", "--html", "out.html", "--cassette", "out.cassette"]
    server = upstream(shop)
    ran = cli("run", "shop.yaml", "--route", f"shop.test={server.url}", *reports, *command, env=ENV)
    assert (ran.returncode, len(server.seen)) == (0, 12), ran.stderr
    assert cli("export", "out.cassette", "-o", "out.text.json").returncode == 0
    secrets = ["Planted", b64("PlantedUser0"), CARD, IBAN, "000555512345", "7654321", "hunter"]
    files = {path.name: path.read_bytes().decode("latin-1") for path in here.glob("out.*")}
    assert len(files) == 5
    assert [(name, secret) for name, text in files.items() for secret in secrets if secret in text] == []

    replayed = judged("replay", "out.cassette", *command, env=ENV)
    assert (replayed["status"], replayed["exchanges"], len(server.seen)) == (0, 13, 12), replayed["said"]


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize("story", ["ordinary", "secret"])
def test_a_cassette_of_the_first_release_replays(here, story, form):
    """That release redacted more of the one story, and less of the other. A text cassette is redacted anew."""
    path = FOLDER / "released" / f"{story}.json"
    recording = read_text_cassette(json.loads(path.read_text()), str(path))
    if form == "binary":
        journal = Journal(path := here / "released.cassette", recording.header)
        for exchange in recording.exchanges:
            journal.outcome(journal.request(exchange.request, exchange.started).seq, exchange.outcome)
        journal.close()
    report = judged("replay", path, "--", *AGENT, story, env=ENV)
    assert (report["status"], report["exchanges"]) == (0, 6), report["said"]
