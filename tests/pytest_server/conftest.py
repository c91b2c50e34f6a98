import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.command import COMMAND, ROOT

SUITES = Path(__file__).with_name("suites")


class Suite:
    """A copy of an app and its tests, in the current folder. An example app of that name is beneath it."""

    def __init__(self, name, python):
        for folder in filter(Path.exists, (ROOT / "scenarios" / "agents" / name, SUITES / name)):
            shutil.copytree(folder, ".", dirs_exist_ok=True)
        self.pytest = [str(python), "-m", "pytest", "--junitxml=results.xml"]

    def search(self, *words, options=(), **env):
        return self.run([*COMMAND, "pytest", *options, "--", *self.pytest, *words], **env)

    def run(self, command, **env):
        """Gives each test's outcome and message, by name."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, str(value))
            self.ended = subprocess.run(command, capture_output=True, text=True, timeout=400)
        self.said = self.ended.stdout + self.ended.stderr
        assert Path("results.xml").exists() and "internal error" not in self.said, self.said
        cases = ElementTree.parse("results.xml").iter("testcase")
        endings = {case.get("name"): [each for each in case if each.tag != "properties"] for case in cases}
        return {
            name: f"{found[0].tag}: {found[0].text}" if found else "passed" for name, found in endings.items()
        }

    def check_names(self, results):
        """A test's name says whether its job is sound or flawed."""
        for name, result in results.items():
            if "sound" in name:
                assert result == "passed", self.said
            elif "flawed" in name:
                assert result.startswith("failure: FAIL  duplicate "), self.said


@pytest.fixture
def suite(here):
    return lambda name, python=sys.executable: Suite(name, python)


@pytest.fixture
def apps_python(need):
    """One in which retrytrap is not installed."""
    return need(Path(sys.prefix, "sdks", "bin", "python"))
