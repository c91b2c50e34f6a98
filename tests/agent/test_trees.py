import subprocess

from retrytrap.agent.trees import usage


def test_a_supervisor_that_is_busy_and_has_no_child_yet_is_not_at_rest():
    with subprocess.Popen(["sh", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE) as starting:
        try:
            starting.stdout.readline()
            assert usage([starting.pid]).running
        finally:
            starting.kill()
    assert not usage([starting.pid]).running
