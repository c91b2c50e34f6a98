"""pytest is no dependency, so the public names must not need it."""

import subprocess
import sys

import retrytrap
from retrytrap.pytest_plugin.trap import Trap
from retrytrap.pytest_plugin.trials import Trial

PROGRAM = """
import sys
sys.modules["pytest"] = None
from retrytrap import *
import retrytrap
assert all(globals()[name] is getattr(retrytrap, name) for name in retrytrap.__all__)
print(Trap.__name__, Trial | None, audit_files.__module__)
Trap()
"""


def test_every_name_is_imported_and_those_of_the_plugin_say_what_they_need():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert ended.stdout == "Trap retrytrap.Trial | None retrytrap.api\n", ended.stderr
    assert ended.stderr.endswith("retrytrap.Trap needs pytest. Run `pip install pytest`.\n")


def test_with_pytest_they_are_the_plugins_own():
    assert (retrytrap.Trap, retrytrap.Trial) == (Trap, Trial)
