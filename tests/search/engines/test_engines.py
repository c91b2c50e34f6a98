"""Real queues and workflow engines, each with a flawed job and a sound one, and with no --settle or --idle."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.command import ROOT, judged
from tests.support.services import SEED, results

HERE, EXAMPLE = Path(__file__).parent, ROOT / "scenarios" / "agents" / "service"
REDIS = [
    "--free-port=REDIS_PORT",
    '--service=redis=redis-server --bind 127.0.0.1 --port $REDIS_PORT --dir "$RETRYTRAP_STATE_DIR"',
]
URL = "--url redis://127.0.0.1:$REDIS_PORT"
RQ = [
    *REDIS,
    f"--service=worker=rq worker --with-scheduler {URL}",
    *shlex.split(f"-- rq enqueue {URL} --retry-max 3 --retry-interval 300 jobs.refund ch_test_200"),
]
CELERY = [
    *REDIS,
    "--service=worker=celery -A celery_app worker --concurrency 1 --without-mingle",
    *shlex.split("""-- celery -b redis://127.0.0.1:$REDIS_PORT call refund --args '["ch_test_200"]'"""),
]

pytestmark = pytest.mark.slow
with_temporal = pytest.mark.skipif("TEMPORAL_PATH" not in os.environ, reason="only with `make test-temporal`")


def temporal(verb, seconds):
    """The verb `execute` waits for the workflow's end, and `start` does not."""
    workflow = (
        "--address 127.0.0.1:$TEMPORAL_PORT --task-queue refunds --type Refund --workflow-id sold-out-1"
    )
    return [
        "--free-port=TEMPORAL_PORT",
        "--service=server=temporal server start-dev --headless --ip 127.0.0.1 --port $TEMPORAL_PORT",
        "--service=worker=python -m temporal_app",
        *shlex.split(f"""-- temporal workflow {verb} {workflow} --input '"ch_test_200"' --input {seconds}"""),
    ]


@pytest.fixture
def explore(here):
    """The trigger is never repeated, so only the engine can bring a job back. A sound job must also get done."""

    def start(path, *words, keyed=False):
        (here / "s.yaml").write_text(SEED)
        env = {
            "PATH": f"{path}:{os.environ['PATH']}",
            "PYTHONPATH": f"{HERE}:{EXAMPLE}",
            "KEYED": "1" * keyed,
        }
        strictness = "--require-progress" if keyed else "--fail-fast"
        return judged("explore", "s.yaml", "--skip=rerun", "--skip=copies", strictness, *words, env=env)

    return start


@pytest.fixture
def queues(need):
    """The folder that has the programs of RQ and Celery."""
    need("redis-server")
    folder = Path(sys.prefix, "frameworks", "bin")
    need(folder / "rq")
    need(folder / "celery")
    return folder


def assert_convicted(report, fault):
    unsafe = [name for name, result in results(report).items() if result == "unsafe"]
    assert (report["status"], any(name.startswith(fault) for name in unsafe)) == (1, True), report["said"]


def assert_cleared(report):
    assert (report["status"], set(results(report).values())) == (0, {"safe"}), report["said"]


def test_rq_refunds_again_five_minutes_after_lost_answers(explore, queues):
    assert_convicted(explore(queues, "--only=close", *RQ), "close after commit, every attempt")


def test_rq_is_cleared_with_a_key(explore, queues):
    assert_cleared(explore(queues, "--only=close", "--shard=1/2", *RQ, keyed=True))


def test_celery_refunds_again_when_a_killed_workers_job_comes_back(explore, queues):
    assert_convicted(explore(queues, "--only=crash", *CELERY), "crash after commit")


def test_celery_is_cleared_with_a_key(explore, queues):
    assert_cleared(explore(queues, "--only=crash", *CELERY, keyed=True))


@with_temporal
def test_temporal_refunds_again_after_a_workers_crash(explore):
    report = explore(os.environ["TEMPORAL_PATH"], "--only=crash", *temporal("execute", 5))
    assert_convicted(report, "crash after commit")


@with_temporal
def test_temporal_is_cleared_with_the_workflows_id_as_its_key(explore):
    assert_cleared(explore(os.environ["TEMPORAL_PATH"], "--only=crash", *temporal("execute", 5), keyed=True))


@with_temporal
def test_temporal_is_inconclusive_while_its_server_has_yet_to_notice_the_crash(explore):
    """The server is written in Go, so its ten minutes cannot be skipped."""
    report = explore(os.environ["TEMPORAL_PATH"], "--only=crash", *temporal("start", 600))
    assert report["status"] == 3, report["said"]
