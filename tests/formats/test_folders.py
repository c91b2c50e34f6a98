import os
import subprocess

from retrytrap.formats.files import scratch_folder
from tests.support.command import COMMAND, cli
from tests.support.upstream import until


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(here):
    (temporary := here / "tmp").mkdir()
    (temporary / "retrytrap-scratch-of-the-users").mkdir()
    env, agent = {"TMPDIR": str(temporary)}, 'echo secret >"$RETRYTRAP_STATE_DIR/left"; sleep 60'
    with subprocess.Popen([*COMMAND, "run", "--", "sh", "-c", agent], env=os.environ | env) as killed:
        until(lambda: list(temporary.rglob("left")))
        killed.kill()
    with scratch_folder(here) as live:
        in_use = live.parent.rename(temporary / live.parent.name)
        assert list(temporary.rglob("left"))
        cli("run", "--", "true", env=env)
        assert {path.name for path in temporary.iterdir()} == {in_use.name, "retrytrap-scratch-of-the-users"}
