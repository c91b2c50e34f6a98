"""Has the release write its own fixtures. From the root of this repository, with a checkout of d57f6d8:

    PYTHONPATH=/path/to/checkout/proxy python -m tests.released.make_fixtures

Never run it to make a test pass: users hold files like these, and cannot make theirs again.
"""

import http.server
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import retrytrap
from tests.released import stored, surface
from tests.released.stored import HERE, TOML, V1, python, reported

RELEASE = "d57f6d8"
MADE = [*stored.RECORDINGS, "derived.yaml", "explored.yaml", "accepted.txt"]


class StandIn(http.server.BaseHTTPRequestHandler):
    """A model that streams, and a bank."""

    protocol_version = "HTTP/1.1"
    credits = itertools.count(1)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        if "chat" in self.path:
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            deltas = [json.dumps({"choices": [{"delta": {"content": word}}]}) for word in ("Refund ", "it.")]
            for event in (f"data: {data}\n\n".encode() for data in (*deltas, "[DONE]")):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                time.sleep(0.2)
            self.wfile.write(b"0\r\n\r\n")
        else:
            body = json.dumps(
                {"credit": {"id": f"cr_{next(self.credits)}"}} if "credits" in self.path else []
            ).encode()
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


def make_files(url):
    for agent, arguments in {
        "blind": "refund-retry",
        "keyed": "refund-retry",
        "twice": "charge.yaml",
        "faults": "faults.yaml",
        "mcp": "lost.yaml",
        "stream": f"charge.yaml --route api.openai.com={url}",
        "bank": f"bank.yaml --route api.bank.example={url} --config {TOML}",
        "webhook": "refund-webhook-twice",
    }.items():
        reported(f"run {arguments} --cassette {agent}.cassette -- python agent.py {agent}")
    python("retrytrap export blind.cassette -o blind.json").check_returncode()
    python("retrytrap derive blind.cassette -o derived.yaml").check_returncode()
    _, explored = reported("explore refund-retry --only close --out found -- python agent.py blind")
    shutil.copy(explored["reproductions"][0], "explored.yaml")
    _, audited = reported("audit mcp.cassette twice.cassette")
    lines = [f"{finding['id']}  {finding['kind']}, and meant\n" for finding in audited["findings"]]
    Path("accepted.txt").write_text("".join(["# Reviewed.\n", *lines]))


def write_answers(path):
    """One answer to a line."""
    lines = [
        f"{json.dumps(f'{ask.__name__} {subject}')}: {json.dumps(ask(subject), separators=(',', ':'))}"
        for ask, subjects in stored.QUESTIONS.items()
        for subject in subjects
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    git = ["git", "-C", Path(retrytrap.__file__).parent, "describe", "--always", "--dirty", "--exclude=*"]
    found = subprocess.check_output(git, text=True).strip()
    assert found.startswith(RELEASE) and "dirty" not in found, f"retrytrap is imported from {found}"
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("STRIPE_", "RETRYTRAP_")):
            del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        # A request that would leave by mistake meets a closed port.
        os.environ.update(https_proxy="http://127.0.0.1:9", RETRYTRAP_HOME=f"{scratch}/home")
        os.chdir(shutil.copytree(V1, f"{scratch}/v1", ignore=shutil.ignore_patterns(*MADE)))
        make_files(f"http://127.0.0.1:{server.server_port}")
        for name in MADE:
            shutil.copyfile(name, V1 / name)
        write_answers(V1 / "reported.json")
        facts = {part.__name__: sorted(set(part())) for part in surface.PARTS}
        (HERE / "surface.json").write_text(json.dumps(facts, indent=0) + "\n")


if __name__ == "__main__":
    main()
