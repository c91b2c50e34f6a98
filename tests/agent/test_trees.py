import subprocess
import sys

import psutil

from retrytrap.agent.trees import usage
from tests.support.upstream import until


def test_a_supervisor_that_is_busy_and_has_no_child_yet_is_not_at_rest():
    with subprocess.Popen(["sh", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE) as starting:
        try:
            starting.stdout.readline()
            assert usage([starting.pid]).running
        finally:
            starting.kill()
    assert not usage([starting.pid]).running


def test_nor_is_one_whose_guard_is_busy_on_another_thread():
    code = (
        "import threading; threading.Thread(target=exec, args=('print(flush=True)\\nwhile 1: pass',)).start()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as guarding:
        try:
            guarding.stdout.readline()
            main = psutil.Process(guarding.pid)
            until(lambda: main.cpu_times().user > 0.3 and main.status() == psutil.STATUS_SLEEPING)
            assert usage([guarding.pid]).running
        finally:
            guarding.kill()
