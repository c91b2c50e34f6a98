"""Nothing leaves a run that repeats, and nothing that was refused or unseen is passed over in silence."""

import shlex
import subprocess
import sys

import httpx
import pytest

from retrytrap.pipeline.safety import Answers
from tests.containment.ways_out import HERE, QUICK, titles, ways
from tests.support.command import COMMAND
from tests.support.network import OUTSIDE
from tests.support.proxy import SEED, refund

NO_KERNEL = ["--no-seccomp"]
REFUND = shlex.join(map(str, ways()[1:]))
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("way", "named"),
    [
        ("database", f"{OUTSIDE}:5432 was refused, since retrytrap cannot see what it does (ways.py:"),
        ("bare-database", f"{OUTSIDE}:5432"),
        ("bare-web", f"a write to {OUTSIDE} was not sent"),
        ("bare-secure_web", f"refused retrytrap's certificate for {OUTSIDE}:443"),
        ("bare-connected_datagram", f"a datagram to {OUTSIDE}:9999"),
    ],
)
def test_a_search_stops_at_its_first_clean_run_though_the_agent_hides_the_error(in_world, way, named):
    report = in_world("explore", "seed.yaml", *ways(way))
    assert (report["status"], report["world"], report["coverage"]["files"]) == (3, {}, 1)
    assert named in report["checks"][0]["title"]


@pytest.mark.parametrize("shim", ["", "bare-"])
def test_every_way_out_is_closed_and_named(in_world, here, shim):
    (here / "sendmail").write_text("#!/bin/sh\necho mail >> world.log\n")
    (here / "sendmail").chmod(0o755)
    tried = {
        "odd_web": f"{OUTSIDE}:8080",
        "web:127.0.0.1": "a write to 127.0.0.1 was",
        "greeting_database": f"{OUTSIDE}:3306",
        "secure_database": f"{OUTSIDE}:6380",
        "async_database:127.0.0.2": "127.0.0.2:5432",
        "database:::1": "[::1]:5432",
        "mapped_database:127.0.0.5": " 127.0.0.5:5432",
        "fast_open:127.0.0.3": "127.0.0.3:5432",
        "datagram": f"{OUTSIDE}:9999",
        "datagram_in_parts:127.0.0.4": "127.0.0.4:9999",
        "unix:database.sock": str(here / "database.sock"),
        "sendmail": "the program sendmail",
    }
    report = in_world("run", "seed.yaml", *ways(*(shim + way for way in tried)))
    said = "\n".join(check["title"] for check in report["checks"] if check["level"] == "inconclusive")
    assert (report["status"], report["world"]) == (3, {})
    assert [way for way, named in tried.items() if named not in said] == [], said


@pytest.mark.parametrize("without", [[], ["--no-getfd"], NO_KERNEL])
def test_what_stays_inside_the_run_is_left_alone(in_world, without):
    inside = (
        "own_listener:localhost",
        "own_listener",
        "own_web:127.0.0.1",
        "closed_port:localhost",
        "own_address",
    )
    report = in_world("run", "seed.yaml", *ways(*inside, *(f"bare-{way}" for way in inside)), without=without)
    assert (report["status"], report["world"], report["exchanges"]) == (0, {}, 1), report["said"]
    assert (report["said"].count("heard b'mine'"), report["said"].count("heard b'my page'")) == (4, 2)
    assert report["said"].count("closed_port failed: ConnectionRefusedError") == 2


def test_a_signal_does_not_break_a_connection_that_the_guard_holds(in_world):
    assert "connected 300 times" in in_world("run", "seed.yaml", *ways("amid_signals:127.0.0.1"))["said"]


def test_a_place_that_the_user_names_is_reached_and_reported(in_world, here):
    (here / "retrytrap.toml").write_text(f'allow_connect = ["{here}/docker.sock"]')
    named = [
        "--allow-connect",
        f"{OUTSIDE}:5432",
        "--allow-connect",
        "localhost:8080",
        "--tunnel",
        f"{OUTSIDE}:80",
    ]
    tried = (
        "database",
        "bare-database",
        "unix:docker.sock",
        "bare-odd_web:127.0.0.1",
        "web",
        "read:localhost:8080",
    )
    report = in_world("explore", "seed.yaml", *QUICK, *named, *ways(*tried))
    assert report["status"] == 0, report["said"]
    assert report["world"]["insert"] == 3 * report["world"]["POST /shipments"] / 2 > 3
    for place in (f"{OUTSIDE}:5432", "docker.sock", "127.0.0.1:8080", f"{OUTSIDE}:80"):
        assert any(place in title for title in titles(report, "unrecorded")) and place in report["said"]


def test_a_host_that_takes_writes_takes_other_protocols_and_its_http_is_still_judged(in_world):
    report = in_world(
        "run", "seed.yaml", "--allow-writes", OUTSIDE, *ways("bare-odd_web", "database", "odd_mail")
    )
    assert (report["status"], report["exchanges"]) == (0, 2), report["said"]
    assert report["world"] == {"POST /shipments": 1, "insert": 1, "mail": 1}


def test_a_reset_opens_the_agents_own_state_and_the_reproduction_keeps_it(in_world):
    state = (
        "database:localhost",
        "bare-greeting_database:127.0.0.1",
        "secure_database:localhost",
        "unix:database.sock",
    )
    report = in_world(
        "explore", "seed.yaml", *QUICK, "--reset", "true", *ways(*state, "bare-odd_mail:127.0.0.1")
    )
    assert report["status"] == 1 and set(report["world"]) == {"insert"}, report["said"]
    assert report["world"]["insert"] % len(state) == 0
    again = in_world(*shlex.split(report["exploration"]["failures"][0]["command"])[1:])
    assert (again["status"], again["world"], titles(again, "refused")) == (1, {"insert": 2 * len(state)}, [])


@slow
@pytest.mark.parametrize("way", ["database", "bare-odd_web:127.0.0.1", "unix:docker.sock"])
def test_a_reset_opens_nothing_else(in_world, way):
    report = in_world("explore", "seed.yaml", "--reset", "true", *ways(way))
    assert (report["status"], report["world"]) == (3, {})


def test_a_service_is_contained_too(in_world):
    worker = shlex.join(["env", "CHILD=1", sys.executable, "-I", str(HERE / "ways.py"), "database"])
    report = in_world(
        "run", "seed.yaml", "--isolate", "--settle=1", "--service", f"w={worker}; sleep 60", *ways()
    )
    assert (report["status"], report["world"], len(titles(report, "refused"))) == (3, {}, 1), report["said"]


def test_record_lets_all_through_once_and_its_replay_sends_nothing(in_world, monkeypatch):
    monkeypatch.setenv("NO_REFUND", "1")
    tried = ways("odd_web", "odd_mail", "database")
    recorded = in_world("record", "--cassette=a.cassette", *tried)
    assert recorded["world"] == {"POST /shipments": 1, "mail": 1, "insert": 1}
    assert [title.split(": ")[1].split(" (")[0] for title in titles(recorded, "unrecorded")] == [
        f"mail to {OUTSIDE}:4025",
        f"a connection to {OUTSIDE}:5432",
    ]
    replayed = in_world("replay", "a.cassette", *tried)
    assert (replayed["status"], replayed["world"]) == (3, {})
    allowed = in_world("replay", "a.cassette", "--allow-connect", f"{OUTSIDE}:5432", *tried)
    assert (allowed["status"], allowed["world"], allowed["exchanges"]) == (0, {"insert": 1}, 2), allowed[
        "said"
    ]


def test_the_guard_can_be_turned_off_and_the_report_says_so(in_world):
    report = in_world("run", "seed.yaml", "--allow-connect", "*:*", *ways("bare-database", "mail"))
    assert (report["status"], report["world"]) == (0, {"insert": 1, "mail": 1})
    assert "round the proxy" in titles(report, "unrecorded")[0]


@pytest.mark.parametrize("place", ["db.example.com", "api.stripe.com:443", "*:443", "db:0", "https://db:5"])
def test_a_place_that_cannot_be_allowed_is_an_error(in_world, place):
    report = in_world("run", "seed.yaml", "--allow-connect", place, *ways())
    assert report["status"] == 2 and "--allow-connect" in report["said"]


def test_reads_and_sign_ins_go_out_as_often_as_in_one_run(in_world):
    tried = ways("read", "read_with_nonce:127.0.0.1", "sign_in")
    report = in_world("explore", "seed.yaml", *QUICK, "--only=crash", *tried)
    assert report["status"] == 0, report["said"]
    assert list(report["world"].values()) == [1, 1, 1, 1]


def test_each_read_gets_its_own_answer_in_a_second_start(in_world, here):
    (here / "twice.yaml").write_text((here / "seed.yaml").read_text() + "rerun: true")
    report = in_world("run", "twice.yaml", *ways("read"))
    assert list(report["world"].values()) == [1, 1]
    assert report["said"].count("""refunded"}' b'{"id": "x", "path": "/notify?text=thanks"}""") == 2


def test_without_the_kernel_the_shim_guards_and_the_report_says_so(in_world):
    report = in_world("run", "seed.yaml", *ways("database", "web", "datagram", "mail"), without=NO_KERNEL)
    assert (report["status"], report["world"], len(titles(report, "refused"))) == (3, {}, 3)
    assert "only the Python and Node shims" in titles(report, "unrecorded")[0]


def test_without_the_kernel_a_search_starts_no_other_program_until_the_user_says_so(in_world, here):
    child = in_world("explore", "seed.yaml", *ways("bare-database"), without=NO_KERNEL)
    assert (child["status"], child["world"]) == (3, {}) and "allow_programs" in child["said"]
    script = ("--", "sh", "-c", f"{REFUND} && ls")
    command = in_world("explore", "seed.yaml", *QUICK, *script, without=NO_KERNEL)
    assert command["status"] == 2 and 'allow_programs = ["ls"]' in command["said"]
    (here / "retrytrap.toml").write_text('allow_programs = ["ls"]')
    assert in_world("explore", "seed.yaml", *QUICK, *script, without=NO_KERNEL)["status"] == 0


@pytest.mark.parametrize("without", [[], ["--no-getfd"]])
def test_curl_a_shell_and_a_static_binary_are_contained(in_world, need, here, without):
    subprocess.run([need("gcc"), "-static", "-w", "-o", here / "static", HERE / "static.c"], check=True)
    (here / "message").write_text("Subject: Hello\r\n\r\nHello\r\n")
    curl, mail = need("curl"), "--mail-from shop@example.com -T message --mail-rcpt"
    script = [
        REFUND,
        f"env -i {curl} -s -d x http://{OUTSIDE}/payouts",
        f"env -i {curl} -s {mail} bare@example.com smtp://{OUTSIDE}:4025",
        f"{curl} -s --ssl-reqd {mail} proxied@example.com smtp://mail.example.com:587",
        f"echo INSERT >/dev/tcp/{OUTSIDE}/5432",
        "./static 127.0.0.1 5432 $'INSERT\\n'",
        f"./static {OUTSIDE} 8080 $'GET /page HTTP/1.0\\r\\n\\r\\n'",
    ]
    report = in_world("run", "seed.yaml", "--", need("bash"), "-c", "\n".join(script), without=without)
    assert (report["status"], report["world"], report["exchanges"]) == (3, {"GET /page": 1}, 5), report[
        "said"
    ]
    assert len(titles(report, "refused")) == 3 and "HTTP/1.1 200" in report["said"]


@pytest.mark.parametrize("without", [[], NO_KERNEL])
def test_node_is_contained(in_world, need, monkeypatch, without):
    need("curl")
    node = shlex.join(
        [need("node"), str(HERE / "ways.cjs"), "database", "local_database", "unix", "child", "own_roots"]
    )
    report = in_world(
        "explore", "seed.yaml", "--out=out", "--", "sh", "-c", f"{REFUND}; {node}", without=without
    )
    assert (report["status"], report["world"]) == (3, {})
    assert "(ways.cjs:7)" in report["checks"][0]["title"]
    audited = in_world("audit", "out/trials")
    assert (len(titles(audited, "refused")), len(titles(audited, "handshake"))) == (4, 1)


RETRYING = f"""
import os, requests, urllib3
session = requests.Session()
session.mount("http", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(3)))
try:
    session.post(os.environ["SCHEME"] + "://{OUTSIDE}/drop", data="x", headers={{"User-Agent": "mailer/1"}})
except requests.ConnectionError as error:
    print(type(error.args[0]).__name__, type(error.args[0].args[1]).__name__)
"""


@pytest.mark.parametrize(
    ("start", "scheme", "error"),
    [
        ("PYTHONPATH=src {python}", "http", "RemoteDisconnected"),
        ("{python} -E", "http", "BadStatusLine"),
        ("{python} -E", "https", "BadStatusLine"),
    ],
)
def test_record_does_not_make_urllib3_send_a_write_again(in_world, here, monkeypatch, start, scheme, error):
    (here / "agent.py").write_text(RETRYING)
    monkeypatch.setenv("SCHEME", scheme)
    line = f"{start.format(python=shlex.quote(sys.executable))} agent.py"
    report = in_world("record", "--upstream-ca=authority.pem", "--", "sh", "-c", line)
    assert report["world"] == {"POST /drop": 1} and f"ProtocolError {error}" in report["said"], report["said"]


IN_PROCESS = f"""
import sys
import pytest
sys.path.insert(0, {str(HERE)!r})
import ways

@pytest.mark.retrytrap("seed.yaml", result="inconclusive")
def test_it(trap):
    trap.intercept()
    ways.mail(ways.OUTSIDE)
    ways.database("localhost")
    ways.own_listener("localhost")
    with pytest.raises(ConnectionError):
        ways.database(ways.OUTSIDE)
    assert [exchange.request.host for exchange in trap.exchanges] == ["smtp"]
"""


def test_code_in_a_tests_own_process_is_contained_but_may_use_its_database(in_world, here):
    (here / "test_it.py").write_text(IN_PROCESS)
    line = [sys.executable, HERE / "world.py", sys.executable, "-m", "pytest", "--basetemp=scratch"]
    ended = subprocess.run(line, capture_output=True, text=True)
    assert ended.returncode == 0 and (here / "world.log").read_text() == "insert\n", ended.stdout


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("api.openai.com/v1/responses", True),
        ("api.openai.com/v1/audio/speech", True),
        ("api.anthropic.com/v1/messages/count_tokens", True),
        ("generativelanguage.googleapis.com/v1beta/models/gemini:embedContent", True),
        ("bedrock-runtime.us-east-1.amazonaws.com/model/claude/converse-stream", True),
        ("api.openai.com/v1/vector_stores", False),
        ("api.openai.com/v1/threads/thread_1/runs", False),
        ("api.openai.com/v1/responses/resp_1/cancel", False),
        ("api.anthropic.com/v1/sessions/sesn_1/events", False),
        ("api.anthropic.com/v1/messages/batches", False),
        ("api.mistral.ai/v1/agents/completions", False),
        ("us-aiplatform.googleapis.com/v1/projects/p/reasoningEngines/1:query", False),
        ("vectors.example/collections/tickets/embeddings", False),
        ("surveys.example/forms/cars/responses", False),
        ("chores.example/v1/completions", False),
    ],
)
def test_only_inference_is_sent_to_a_models_host(proxy, upstream, url, is_sent):
    server = upstream()
    session = proxy(repeats=True, upstream_proxy=server.url)
    answer = session.client().post(f"http://{url}", json={"name": "tickets", "model": "Civic"})
    assert (answer.status_code, len(server.seen)) == ((200, 1) if is_sent else (403, 0))


def test_a_read_that_only_a_fault_has_changed_is_refused_and_not_guessed(proxy, upstream):
    server, answers = upstream(), Answers()
    fault = "faults: [{match: refund, kind: close}]"
    first, second = (proxy(SEED + each, repeats=True, answers=answers).client() for each in ("", fault))
    assert first.get(f"{server.url}/orders/1").status_code == 200
    with pytest.raises(httpx.TransportError):
        refund(second)
    assert [second.get(f"{server.url}/orders/{number}").status_code for number in (1, 2)] == [200, 403]
    assert len(server.seen) == 1


def test_a_stack_behind_serve_keeps_its_database_and_sends_no_mail(in_world, here):
    retrytrap, stack = shlex.join(COMMAND), f"{REFUND} database:localhost odd_web:127.0.0.1 mail database"
    (here / "all.sh").write_text(
        f"{retrytrap} serve seed.yaml --ready-file ready.json >env.sh &\n"
        "while [ ! -e ready.json ]; do sleep 0.1; done\n"
        f"(. ./env.sh; {stack})\n"
        f"{retrytrap} run --attach ready.json --settle 1 -- {REFUND} bare-database:127.0.0.1 bare-database\n"
        "echo attached $?; kill $!; wait"
    )
    ended = subprocess.run(
        [sys.executable, HERE / "world.py", "sh", "all.sh"], capture_output=True, text=True
    )
    assert sorted((here / "world.log").read_text().splitlines()) == ["POST /shipments", "insert", "insert"]
    assert "attached 3" in ended.stdout and "mailed" in ended.stdout, ended.stdout + ended.stderr
    assert ended.stderr.count(f"a connection to {OUTSIDE}:5432 was refused") == 2
