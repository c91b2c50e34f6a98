"""The plugin, in pytest runs of its own."""

import pytest

from tests.support.command import ROOT, scripted
from tests.support.services import EVENT, IDLE, SEED, role, trigger


def test_it_costs_nothing_when_unused(pytester):
    pytester.makepyfile("""
        import sys
        def test_imports():
            ours = {name for name in sys.modules if name.startswith(("retrytrap", "mitmproxy"))}
            assert ours == {"retrytrap", "retrytrap.pytest_plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.slow
def test_the_example_passes_under_xdist(pytester):
    pytester.makepyfile(test_example=(ROOT / "scenarios" / "agents" / "test_process_payment.py").read_text())
    pytester.runpytest_subprocess("-n2").assert_outcomes(passed=3)


def test_the_verdict_is_the_tests(pytester):
    pytester.makepyfile(f"""
        import subprocess, pytest

        @pytest.mark.retrytrap("refund-retry")
        def test_blind(trap):
            subprocess.run({scripted("blind")}, env=trap.env)

        @pytest.mark.retrytrap("refund-retry", result="fail")
        def test_meant_to_fail(trap):
            assert "Refunded" in trap.run({scripted("blind")}).stdout
            assert trap.get("ch_test_200")["amount_refunded"] == 15000

        @pytest.mark.retrytrap("refund-crash")
        def test_stable(trap):
            assert trap.run({scripted("stable")}).returncode == 0

        @pytest.mark.retrytrap("refund-rerun")
        def test_never_rerun(trap):
            subprocess.run({scripted("stable")}, env=trap.env)

        @pytest.mark.retrytrap("refund-retry")
        def test_no_fixture():
            pass
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=3)
    result.stdout.fnmatch_lines(
        ["FAIL  duplicate refund on ch_test_200: $150.00*", "  fix *", "*only `trap.run*", "*does not use*"]
    )


def test_a_mistyped_marker_is_explained(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.retrytrap("refund-retry", casette="a.cassette")
        def test_argument(trap):
            pass

        @pytest.mark.retrytrap("refund-retry", result="failed")
        def test_result(trap):
            pass
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*has no argument `casette`*", "*Did you mean 'fail'?*"])


def test_cassettes_are_recorded_only_when_asked_for(pytester, monkeypatch):
    monkeypatch.setenv("CI", "true")
    pytester.makepyfile(f"""
        import pytest
        @pytest.mark.retrytrap("refund-retry", cassette="cassettes/one.cassette")
        def test_it(trap):
            trap.run({scripted("stable")})
    """)
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*no such cassette*--retrytrap-record*"])
    pytester.runpytest_subprocess("--retrytrap-record=missing").stdout.fnmatch_lines(
        ["recorded: *one.cassette"]
    )
    recorded = (pytester.path / "cassettes" / "one.cassette").read_bytes()
    (pytester.path / "cassettes" / "old.cassette").write_bytes(recorded)
    result = pytester.runpytest_subprocess("-n1")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["no test in this run used: *old.cassette"])
    monkeypatch.setenv("PYTEST_ADDOPTS", "--retrytrap-record=all")
    assert pytester.runpytest_subprocess().ret == pytest.ExitCode.USAGE_ERROR
    assert (pytester.path / "cassettes" / "one.cassette").read_bytes() == recorded


def test_a_plan_becomes_test_items(pytester):
    pytester.makepyfile(f"""
        import pytest
        @pytest.mark.retrytrap_explore({scripted("memory_key")}, "refund-retry", only=["truncate", "rerun"])
        def test_trial(trial, tmp_path):
            trial.run(tmp_path)
    """)
    result = pytester.runpytest_subprocess("-n2")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["reproduce: retrytrap run *run-twice*"])


@pytest.mark.slow
def test_services_run_for_the_whole_test(pytester):
    pytester.makefile("", Procfile=f"web: {role('web')}\nworker: {role('worker backoff=1')}")
    pytester.makefile(".yaml", event=SEED + EVENT, seed=SEED)
    pytester.makepyfile(f"""
        import urllib.request, pytest

        STACK = dict(procfile="Procfile", idle={IDLE!r})

        @pytest.mark.retrytrap("refund-crash", result="fail", **STACK)
        def test_own_request(trap):
            urllib.request.urlopen(f"http://127.0.0.1:{{trap.env['PORT']}}", b"")
            trap.wait()
            assert len(trap.objects("refund")) == 2

        @pytest.mark.retrytrap("event.yaml", result="fail", **STACK)
        def test_webhook(trap):
            trap.arm("refund", kind="close", when="after-commit")

        @pytest.mark.retrytrap("seed.yaml", services={{"db": "echo no disk; false"}})
        def test_dead(trap):
            pass

        @pytest.mark.retrytrap_explore({trigger()[1:]}, "seed.yaml", only=["rerun"], **STACK)
        def test_trials(trial, tmp_path):
            trial.run(tmp_path)
    """)
    ended = pytester.runpytest_subprocess()
    ended.assert_outcomes(passed=3, failed=1, errors=1)
    ended.stdout.fnmatch_lines(["*db | no disk*", "*reproduce: retrytrap run *--procfile*--idle*"])
