import json
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from retrytrap import InputError, audit_files, read_recording
from retrytrap.agent.services import services_from
from retrytrap.net.ports import FreePorts
from tests.support.cases import slow_case
from tests.support.command import COMMAND, cli, codes, judged, kinds
from tests.support.services import (
    CRASH,
    EVENT,
    IDLE,
    LOST,
    SEED,
    role,
    services,
    unused_port,
    with_trigger,
)
from tests.support.upstream import until


@pytest.fixture
def run(here):
    def start(scenario, *words, command="run"):
        (here / "s.yaml").write_text(scenario)
        report = judged(command, "s.yaml", *words)
        # The verdict is all in the cassette.
        assert audit_files(*report["cassettes"]).exit_status == report["status"]
        return report

    return start


def endings(report):
    notes = read_recording(report["cassettes"][0]).notes
    return sorted((note.service, note.ended_by) for note in notes if note.kind == "service")


@pytest.mark.parametrize(
    ("scenario", "options", "worker", "status"),
    [
        (LOST, [], "backoff=2", 1),
        slow_case(LOST, [f"--idle={IDLE}"], "backoff=11", 1),
        slow_case(LOST, ["--settle=14"], "backoff=11", 1),
        ("", [], "keyed late=3", 0),
        ("rerun: true", [], "", 1),
        # It learns from a read that the write took effect, and so owes nothing.
        (LOST, [], "looks", 0),
        # A supervisor would start it again, and so do we.
        (LOST, [], "dies", 1),
    ],
    ids=["back-off", "idle", "settle", "slow start", "twice", "looks", "dies"],
)
def test_we_wait_for_the_work(run, scenario, options, worker, status):
    report = run(SEED + scenario, *options, *with_trigger(worker))
    assert (report["status"], kinds(report)) == (status, ["duplicate"] * status), report["said"]


@pytest.mark.parametrize("workers", ["workers: [worker]", ""], ids=["named", "found"])
def test_a_race_has_a_second_worker(run, workers):
    race = "copies: 2\nfaults: [{match: refund, attempt: always, kind: race}]\n"
    report = run(SEED + race + workers, f"--idle={IDLE}", *with_trigger("looks"))
    assert (kinds(report), "worker.2 | started" in report["said"]) == (["duplicate"], True)
    assert not workers or report["said"].index("worker.2 | started") < report["said"].index("POST /refunds")


@pytest.mark.slow
def test_a_retry_that_may_yet_come_is_inconclusive(run):
    report = run(SEED + LOST, *with_trigger("backoff=60"))
    [check] = report["checks"]
    assert (report["status"], check["code"], "a retry of #1" in check["title"]) == (3, "unfinished", True)
    assert "--idle" in check["advice"] and "--settle" in check["advice"]


@pytest.mark.slow
def test_a_new_trigger_does_not_vouch_for_the_job_that_a_crash_cut_off(run):
    """Its queue may bring it back after we have gone, and with another key."""
    report = run(SEED + CRASH + "rerun: on-failure", *with_trigger("keyed forgets"))
    assert (report["status"], codes(report), report["exchanges"]) == (3, ["unfinished"], 2)


def test_work_that_never_ends_is_inconclusive(run):
    report = run(SEED, "--idle=echo 2 jobs left; false", "--timeout=8", *with_trigger("keyed"))
    assert (report["status"], codes(report)) == (3, ["unfinished"])
    assert "(2 jobs left)" in report["checks"][0]["title"]


@pytest.mark.slow
def test_a_handler_that_refused_every_delivery_owes_nothing(run):
    scenario = SEED + EVENT + LOST.replace("kind", "attempt: always, kind")
    report = run(scenario, services(web="inline keyed")[0])
    assert (report["status"], codes(report, "warning")) == (0, ["undelivered"])


@pytest.mark.parametrize(("web", "crashed"), [("", "worker"), ("inline", "web")])
def test_a_crash_restarts_only_the_sender(run, web, crashed):
    report = run(SEED + EVENT + CRASH, "--service=broker=sleep 600", *services(web=web))
    assert (report["status"], report["findings"][0]["retried_by"] in ("restart", "redelivery")) == (1, True)
    assert endings(report) == sorted(
        [(crashed, "fault"), *((n, "done") for n in ("broker", "web", "worker"))]
    )


def test_output_is_labelled_and_each_run_has_its_own_ports_and_folder(run):
    show = "--service=show=printf '%s\\n%s' $PORT $RETRYTRAP_STATE_DIR; sleep 600"
    report = run(SEED, "--runs=2", show, *with_trigger("keyed"))
    shown = [line for line in report["said"].splitlines() if line.startswith("show   | ")]
    assert (report["status"], len(set(shown)), report["said"].count("worker | started\n")) == (0, 4, 2)


@pytest.mark.parametrize(
    ("words", "title", "observed"),
    [
        (["--service=db=echo no disk; exit 4"], "the service db exited with status 4", "db | no disk"),
        (
            ["--service=db=echo waiting; sleep 600", "--free-port=DB", "--timeout=2"],
            "the services were not ready after 2 s: nothing listens on $DB",
            "db | waiting",
        ),
        (
            ["--service=db=echo waiting; sleep 600", "--ready=false", "--timeout=2"],
            "the services were not ready after 2 s: the --ready command exited with status 1",
            "db | waiting",
        ),
        (
            ['--service=db=until [ -e "$RETRYTRAP_STATE_DIR/go" ]; do sleep 0.5; done; echo lost'],
            "the service db exited with status 0",
            "db | lost",
        ),
    ],
)
def test_a_service_that_fails_is_a_set_up_error(run, words, title, observed):
    report = run(SEED, *words, "--", "sh", "-c", 'touch "$RETRYTRAP_STATE_DIR/go"')
    [check] = report["checks"]
    assert (report["status"], check["title"], check["observed"]) == (2, title, observed)


def test_a_port_that_is_taken_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        web = f"web port={taken.getsockname()[1]}"
        reports = (
            run(SEED, f"--service=web={role(web)}", "--", "true"),
            run(SEED, "--", "sh", "-c", role(web)),
        )
    for report, status in zip(reports, (2, 3), strict=True):
        [check] = report["checks"]
        assert (report["status"], "its port is in use" in check["title"]) == (status, True)
        assert "--free-port" in check["advice"]


def test_a_procfile_gives_a_port_a_folder_and_a_release(run, here):
    (here / "app").mkdir()
    (here / "app" / "Procfile").write_text(
        f"release: sleep 1; touch migrated\nweb: {role('web')}\n"
        f"worker: test -e migrated && {role('worker keyed')}\n"
    )
    assert run(SEED + EVENT, "--procfile=app/Procfile")["status"] == 0


@pytest.mark.slow
def test_requests_between_services_are_not_recorded_and_others_on_loopback_are(run, upstream, need):
    """curl takes no port in NO_PROXY, so it comes to the proxy, also in a replay."""
    need("curl")
    other, port = upstream(lambda incoming: incoming.send(status=200)), unused_port()
    words = [*services("keyed", f"port={port}"), f"--ready=curl -s 127.0.0.1:{port}", "--", "sh", "-c"]
    words += [
        f"curl -fs {other.url}/status && curl -fsp -d a=1 localhost:{port} && curl -fs -d a=1 127.0.0.1:{port}"
    ]
    report = run(SEED + LOST, "--settle=2", "--cassette=x.cassette", *words)
    paths = [exchange.request.path for exchange in read_recording("x.cassette").exchanges]
    assert (report["status"], paths) == (0, ["/status"] + ["/v1/refunds"] * 3), report["said"]
    assert cli("replay", "x.cassette", "--settle=2", *words).returncode == 0


def test_a_crash_and_its_webhooks_replay(run):
    words = ["--settle=2", *services("forgets")]
    assert run(SEED + EVENT + CRASH + "rerun: on-failure", "--cassette=x.cassette", *words)["status"] == 1
    replayed = judged("replay", "x.cassette", *words)
    assert (kinds(replayed), ("worker", "fault") in endings(replayed)) == (["duplicate"], True)


def test_record_takes_services(run, upstream):
    stripe = upstream(lambda incoming: incoming.send(json.dumps({"id": "re_1", "object": "refund"}).encode()))
    report = run("{}", f"--upstream={stripe.url}", *with_trigger("keyed"), command="record")
    assert (report["status"], report["exchanges"]) == (0, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_service_outlives_us(here, number):
    words = ["run", "--service=db=sleep 600 & echo $! >pid.new; mv pid.new pid; wait", "--", "sleep", "600"]
    words[1:1] = ["--ready=false", "--json=report.json"]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.DEVNULL) as process:
        until((here / "pid").exists)
        process.send_signal(number)
        assert process.wait(60) == (3 if number == signal.SIGINT else -9)
    assert number == signal.SIGKILL or "interrupted" in codes(json.loads((here / "report.json").read_text()))
    until(lambda: not psutil.pid_exists(int((here / "pid").read_text())))


@pytest.mark.parametrize(
    "saved",
    [
        b"web: a -b\nworker: c: d\n",
        b"\xef\xbb\xbf# comment\r\n\r\nWeb :a -b \r\n  worker:\tc: d",
        "web: a -b\nworker: c: d\n".encode("utf-16"),
    ],
)
def test_a_procfile_as_people_save_it(here, saved):
    (here / "Procfile").write_bytes(saved)
    assert services_from(procfile=Path("Procfile")).listed == {"web": "a -b", "worker": "c: d"}


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("web: a\nworker b\n", {}, "Procfile:2: write NAME: COMMAND"),
        ("web: a\nweb: b\n", {}, "Procfile:2: a second service is called web"),
        ("# nothing\n", {}, "Procfile: names no service"),
        ("web: a", {"service": ["python worker.py"]}, "--service: write NAME=COMMAND"),
        ("web: a", {"free_port": ["$PORT"]}, "--free-port: write a variable's name alone"),
    ],
)
def test_wrong_input_is_named(here, text, options, said):
    (here / "Procfile").write_text(text)
    with pytest.raises(InputError, match=said):
        services_from(procfile=Path("Procfile"), **options)


def test_a_port_is_not_given_out_twice():
    with FreePorts() as one, FreePorts() as other:
        ports = [each.take() for each in (one, other) for _ in range(300)]
    assert len(set(ports)) == len(ports)
