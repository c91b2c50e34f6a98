"""The longest wait of a small request, beside each thing that could hold up the event loop."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from tests.benchmarks.load import TRUSTING, started
from tests.benchmarks.traffic import answer, form, request_headers
from tests.support.command import COMMAND, ROOT

BODY_MB = 60
SIZE = BODY_MB * 10**6
SLOW_DISK = [sys.executable, ROOT / "tests" / "support" / "slow_disk.py"]
SECRET = b"sk_live_" + b"Planted9Secret8Value7"
# Each holds a secret, since a body that is edited takes more memory.
LONG_BODIES = {
    "a JSON list": lambda: (
        b'{"key": "%s", "data": [%s]}' % (SECRET, b",".join(answer(n) for n in range(SIZE // len(answer(0)))))
    ),
    "a file in base64": lambda: (
        b'{"key": "%s", "file": "%s"}' % (SECRET, base64.b64encode(random.randbytes(SIZE * 3 // 4)))
    ),
    "a log": lambda: SECRET + "\n2026-01-01 12:00:00 refunded ch_1 for Zoë 🙂: ok".encode() * (SIZE // 53),
    "binary": lambda: b"\0 %s " % SECRET + random.randbytes(SIZE),
}


def upstream(port, long_file):
    """Run in a process of its own, so that it takes no turns with the client that measures."""
    from aiohttp import web

    async def long(request):
        packed = {"Content-Encoding": "gzip"} if long_file.endswith(".gz") else {}
        return web.Response(body=body, headers=packed)

    async def short(request):
        return web.Response(body=answer(0), content_type="application/json")

    body, app = Path(long_file).read_bytes(), web.Application()
    app.add_routes([web.get("/long", long), web.route("*", "/v1/refunds", short)])
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, print=None)


def _connected(port):
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=TRUSTING, timeout=120)
    connection.set_tunnel("api.stripe.com")
    return contextlib.closing(connection)


def _small_request(port, method, number):
    """In milliseconds, on a new TLS connection."""
    began = time.perf_counter()
    with _connected(port) as connection:
        connection.request(
            method, "/v1/refunds", form(number) if method == "POST" else None, dict(request_headers(number))
        )
        assert json.load(connection.getresponse())["object"] == "refund"
    return (time.perf_counter() - began) * 1000


def _longest_wait(port, going, method="POST"):
    waits = []
    while going() or not waits:
        waits.append(_small_request(port, method, len(waits)))
        time.sleep(0.01)
    return max(waits)


def _for(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


@contextlib.contextmanager
def _proxy(command, *words, long=b"", name="long"):
    Path(name).write_bytes(long)
    with started(sys.executable, "-m", __name__, "PORT", name) as server:
        url = f"http://127.0.0.1:{server.port}"
        with started(*command, "--upstream", url, "--cassette", "x.cassette", "--force", *words) as proxy:
            yield proxy


def beside_a_long_answer(kind, packed=False):
    """From the request until its answer is in the cassette. Also gives the peak MB of all our processes."""
    body, peak = LONG_BODIES[kind](), 0
    sent, name = (gzip.compress(body, 1), "long.gz") if packed else (body, "long")
    with _proxy([*COMMAND, "serve"], "--port", "PORT", long=sent, name=name) as proxy:
        _small_request(proxy.port, "POST", 0)

        def fetch():
            with _connected(proxy.port) as connection:
                connection.request("GET", "/long")
                assert connection.getresponse().read(len(sent)) == sent
            while os.path.getsize("x.cassette") < len(body):
                time.sleep(0.05)
            time.sleep(1)  # the next write has to sync it

        def watch(process):
            nonlocal peak
            while fetching.is_alive():
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
                time.sleep(0.01)

        (fetching := threading.Thread(target=fetch)).start()
        (watching := threading.Thread(target=watch, args=[psutil.Process(proxy.process.pid)])).start()
        wait = _longest_wait(proxy.port, fetching.is_alive)
        watching.join()
    stored = Path("x.cassette").read_bytes()
    assert len(stored) > len(body) and SECRET not in stored
    return wait, peak / 1e6


def beside_a_slow_disk(sync_seconds, write_seconds):
    """A read, while another client's writes wait for the disk, as they must."""
    with _proxy([*SLOW_DISK, sync_seconds, write_seconds, "serve"], "--port", "PORT") as proxy:
        _small_request(proxy.port, "GET", 0)
        (writing := threading.Thread(target=_longest_wait, args=[proxy.port, _for(4)])).start()
        return _longest_wait(proxy.port, writing.is_alive, "GET")


def beside_a_paused_reader():
    script = "echo $HTTPS_PROXY > draft; mv draft address; sleep 1; yes"
    Path("long").write_bytes(b"")
    with started(sys.executable, "-m", __name__, "PORT", "long") as server:
        words = ["record", "--upstream", f"http://127.0.0.1:{server.port}", "--", "sh", "-c", script]
        with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            try:
                while not Path("address").exists():
                    time.sleep(0.01)
                port = int(Path("address").read_text().rpartition(":")[2])
                _small_request(port, "POST", 0)
                return _longest_wait(port, _for(4))
            finally:
                run.kill()


if __name__ == "__main__":
    upstream(*sys.argv[1:])
