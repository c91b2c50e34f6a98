"""Out of memory is one line with a cure, and never a verdict or a bug report."""

import errno
import gzip
import resource
import sys
import zlib

import pytest

from retrytrap import InputError
from retrytrap.cli import main
from tests.support.command import ROOT, cli

CASSETTE = ROOT / "cassettes" / "blind-retry.cassette"


def turned_into(error):
    error.__context__ = MemoryError()
    return error


def assert_said(status, said):
    assert (status, said.count("\n")) == (2, 1), said
    assert said.startswith("retrytrap: out of memory. Allow it more")


@pytest.mark.parametrize("command", ["audit", "export"])
@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        zlib.error("Error -4 while decompressing data"),
        ImportError("_brotli.so: failed to map segment from shared object"),
        turned_into(SystemError("returned a result with an exception set")),
        turned_into(InputError("a.har: is damaged")),
        ExceptionGroup("in a task", [MemoryError()]),
    ],
    ids=repr,
)
def test_whatever_it_was_turned_into(monkeypatch, capfd, command, error):
    def load(*args, **kwargs):
        raise error

    monkeypatch.setattr("retrytrap.api.load", load)
    with pytest.raises(SystemExit) as ended:
        main([command, str(CASSETTE)])
    assert_said(ended.value.code, capfd.readouterr().err)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_under_a_real_limit(here, pack):
    (here / "a.har").write_bytes(pack(b'{"log": {"entries": [' + b"{}," * 2**23 + b"{}]}}"))
    limit = 200 * 2**20
    ended = cli("audit", "a.har", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)))
    assert_said(ended.returncode, ended.stderr)


def test_a_file_that_only_speaks_of_it_is_another_error(here):
    assert "No such file" in cli("audit", "out of memory.har").stderr
