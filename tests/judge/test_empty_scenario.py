"""A scenario file that says nothing puts the agent to no test, and the report says so."""

import httpx
import pytest

from tests.support.command import cli, codes, judged, serving

AGENT = ["--", "sh", "-c", "exit 0"]


@pytest.mark.parametrize("text", ["", "# faults: []\n", "{}", "null", "---\n", "\ufeff\r\n", "faults:\n"])
def test_a_run_warns(here, text):
    (here / "s.yaml").write_text(text)
    report = judged("run", "s.yaml", *AGENT)
    assert [check["title"] for check in report["checks"] if check["level"] == "warning"] == [
        "the scenario is empty: s.yaml"
    ]


def test_a_recording_and_its_audit_warn(here):
    (here / "s.yaml").touch()
    recorded = judged("record", "s.yaml", "--cassette", "a.cassette", *AGENT)
    assert codes(recorded, "warning") == codes(judged("audit", "a.cassette"), "warning") == ["empty-scenario"]


def test_a_server_warns_and_still_passes(here):
    (here / "s.yaml").touch()
    with serving("s.yaml") as server:
        httpx.get(f"{server.ready['direct']}/v1/balance", auth=("sk_test_x", ""), trust_env=False)
        assert (server.stop(), "the scenario is empty: s.yaml" in server.said()) == (0, True)


def test_a_trap_warns(pytester):
    pytester.makefile(".yaml", s="")
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.retrytrap("s.yaml", result="inconclusive")
        def test_it(trap):
            assert "empty-scenario" in [check.code for check in trap.report().checks]
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_no_file_and_a_file_that_was_filled_in_do_not_warn(here):
    (here / "s.yaml").touch()
    (here / "more.yaml").write_text(cli("scenarios", "s.yaml").stdout.strip("{}\n") + "\nexpect: {exit: 0}")
    assert (
        codes(judged("run", *AGENT), "warning") == codes(judged("run", "more.yaml", *AGENT), "warning") == []
    )
