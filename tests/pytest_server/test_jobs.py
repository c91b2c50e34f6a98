"""Searches of jobs that use no framework, under `retrytrap pytest` and under a plain pytest."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from retrytrap.agent.seccomp import why_unavailable
from tests.support.command import COMMAND, cli
from tests.support.upstream import until

needs_guard = pytest.mark.skipif(bool(why_unavailable()), reason="the kernel's guard cannot be used here")


def test_a_crash_loses_what_a_real_one_would(suite):
    plain = suite("plain")
    results = plain.search("test_crashes.py", options=["--fail-fast"])
    plain.check_names(results)
    assert (len(results), plain.ended.returncode) == (14, 1)


def test_a_search_is_one_test_with_fixtures_of_every_scope(suite):
    plain = suite("plain")
    results = plain.search("test_search.py")
    plain.check_names(results)
    assert (len(results), results["test_before"], results["test_after"]) == (8, "passed", "passed")
    assert Path("set-ups.txt").read_text() == "customer\n"
    assert "FAIL  the job finished, but the test then failed at test_search.py:36" in results["test_ledger"]
    assert "assert (2,) == (1,)" in results["test_ledger"]
    assert "  PASS  7 of 7 trials were safe" in plain.said


@needs_guard
def test_a_plain_pytest_searches_too_and_nothing_leaves_it(suite, upstream):
    plain, real = suite("plain"), upstream()
    results = plain.run([*plain.pytest, "test_escapes.py"], REAL_PORT=real.server_port)
    plain.check_names(results)
    refusal = f"a write to 127.0.0.1:{real.server_port} was not sent"
    assert [refusal in result for name, result in results.items() if "test_refused" in name] == [True] * 5
    assert refusal in plain.said.partition("what retrytrap did not let through")[2]
    assert real.seen == []


def test_each_mistake_is_named(suite):
    results = suite("plain").search("test_mistakes.py")
    expected = {
        "test_mocked_sdk": "the suite's mocks hide Stripe: stripe.Refund.create",
        "test_mocked_module": "the suite's mocks hide Stripe: app.stripe",
        "test_no_call": "this test never calls its job",
        "test_no_marker": "needs the marker",
        "test_broken_job": "No such charge: 'ch_missing'",
        "test_wrong_assertion": "assert 7500 == 1",
        "test_mistyped_kind": "Did you mean 'crash'?",
        "test_skipped": "skipped: ",
        "test_known_bug": "skipped: ",
    }
    assert results.keys() == expected.keys()
    assert {name: results[name] for name, text in expected.items() if text not in results[name]} == {}


def test_a_command_that_is_not_pytest_is_an_error(here):
    ended = cli("pytest", "--", sys.executable, "-c", "pass")
    assert (ended.returncode, "did not load retrytrap's plugin" in ended.stderr) == (2, True)


@pytest.mark.slow
def test_an_interrupt_ends_the_search_and_tears_its_fixtures_down(suite):
    plain = suite("plain")
    Path("test_endless.py").write_text(
        "import pathlib, threading, pytest, stripe\n"
        "@pytest.fixture\n"
        "def tidy(charge):\n"
        "    yield\n"
        "    pathlib.Path('ended').write_text(stripe.Customer.create().object)\n"
        "@pytest.mark.retrytrap_explore\n"
        "def test_endless(charge, trial, request):\n"
        "    pathlib.Path('ended').unlink(missing_ok=True)\n"
        "    request.getfixturevalue('tidy')\n"
        "    trial.call(lambda: (pathlib.Path('began').touch(), threading.Event().wait()))\n"
    )
    command = [*COMMAND, "pytest", "--", *plain.pytest, "test_endless.py"]
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        until(lambda: os.path.exists("began"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == pytest.ExitCode.INTERRUPTED
    assert Path("ended").read_text() == "customer"
