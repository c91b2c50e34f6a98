import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import trustme

from retrytrap.agent.seccomp import why_unavailable
from tests.support.command import COMMAND
from tests.support.network import OUTSIDE, why_no_network
from tests.support.proxy import SEED


@pytest.fixture
def in_world(here, monkeypatch):
    """Runs retrytrap beside world.py. Gives the JSON report, with what really happened as `world`."""
    if reason := why_unavailable() or why_no_network():
        pytest.skip(reason)
    monkeypatch.delenv("https_proxy")
    (here / "seed.yaml").write_text(SEED)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(here / "authority.pem")
    authority.issue_cert(OUTSIDE, "localhost").private_key_and_cert_chain_pem.write_to_path(
        here / "world.pem"
    )

    def run(command, *words, without=()):
        world = [sys.executable, Path(__file__).with_name("world.py"), *without]
        (report := here / "report.json").unlink(missing_ok=True)
        line = [*world, *COMMAND, command, "--json", report, *words]
        ended = subprocess.run(line, capture_output=True, text=True, timeout=240)
        assert "internal error" not in ended.stderr, ended.stderr
        return (json.loads(report.read_text()) if report.exists() else {}) | {
            "status": ended.returncode,
            "said": ended.stdout + ended.stderr,
            "world": Counter((here / "world.log").read_text().splitlines()),
        }

    return run
