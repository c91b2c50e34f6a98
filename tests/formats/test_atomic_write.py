"""A file that we write appears whole, or not at all."""

import json
import os
import resource
import signal
import stat
import subprocess
import sys

import pytest

from retrytrap import InputError
from retrytrap.config.schema import Config
from retrytrap.scenario.schema import Scenario
from retrytrap.search.folder import save_scenario
from tests.support.command import COMMAND, ROOT, cli

CASSETTE = ROOT / "cassettes" / "blind-retry.cassette"
# The signal comes when part of the file has been written.
INTERRUPTED = """
import os, sys
from retrytrap.cassette import text_form
from retrytrap.cli import main

def write_half(recording, out):
    out.write("half")
    out.flush()
    os.kill(os.getpid(), int(sys.argv[1]))

text_form.write_text = write_half
main(sys.argv[2:])
"""


@pytest.fixture(params=["this system", "one with no O_TMPFILE"])
def system(request):
    """A line of Python that makes it so."""
    return "" if request.param == "this system" else "import os; vars(os).pop('O_TMPFILE', None)\n"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("before", [{}, {"out.json": "old"}])
def test_an_interrupted_export_changes_nothing(here, system, number, before):
    for name, text in before.items():
        (here / name).write_text(text)
    words = [str(int(number)), "export", CASSETTE, "-o", "out.json", "--force"]
    ended = subprocess.run([sys.executable, "-c", system + INTERRUPTED, *words], capture_output=True)
    assert (ended.returncode, contents(here)) == (3 if number == signal.SIGINT else -number, before)


@pytest.mark.parametrize(
    "words",
    [
        ("export", "--force", "-o"),
        ("derive", "--force", "-o"),
        *(("audit", f"--{x}") for x in ("json", "html")),
    ],
)
@pytest.mark.usefixtures("no_bytecode")
def test_a_full_disk_leaves_the_old_file(here, words):
    (here / "out").write_text("old")
    ended = cli(
        *words, "out", CASSETTE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert (ended.returncode, contents(here)) == (2, {"out": "old"})
    assert "out: cannot be written" in ended.stderr


@pytest.mark.usefixtures("no_bytecode")
def test_a_saved_scenario_is_whole_too(here):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            save_scenario(here, "a", Scenario(prompt="Refund the charge."), Config())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(here) == {}


def test_links_and_modes_are_kept(here, system):
    (here / "real").write_text("old")
    (here / "real").chmod(0o664)
    (here / "link").symlink_to("real")
    (here / "dangling").symlink_to("made")
    for words in (("export", "-o", "link", "--force"), ("export", "-o", "dangling"), ("derive", "-o", "new")):
        program = f"{system}from retrytrap.cli import main; main()"
        subprocess.run([sys.executable, "-c", program, *words, CASSETTE], check=True, umask=0o027)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in here.iterdir() if not path.is_symlink()}
    assert modes == {"real": 0o664, "made": 0o600, "new": 0o640}
    assert (here / "link").read_text() == (here / "made").read_text() == cli("export", CASSETTE).stdout


def test_a_file_in_a_folder_that_cannot_be_written_is_still_replaced(here):
    (here / "out").write_text("old")
    here.chmod(0o500)
    try:
        assert cli("export", CASSETTE, "-o", "out", "--force").returncode == 0
    finally:
        here.chmod(0o700)
    assert contents(here) == {"out": cli("export", CASSETTE).stdout}


def test_streams_are_written_in_place(here):
    text = cli("export", CASSETTE).stdout
    assert subprocess.check_output([*COMMAND, "export", CASSETTE, "-o", "/dev/stdout"], text=True) == text
    os.mkfifo("fifo")
    with subprocess.Popen([*COMMAND, "export", CASSETTE, "-o", "fifo"]):
        assert (here / "fifo").read_text() == text
    with open("log", "w+") as log:
        subprocess.run([*COMMAND, "export", CASSETTE, "-o", "/dev/stdout", "--force"], stdout=log)
        log.seek(0)
        assert json.load(log)["format"] == "retrytrap"
