"""Which warnings mitmproxy gives depends on its version, so this runs on each."""

import pytest

from tests.support.command import scripted


@pytest.mark.parametrize("option", ["-Wdefault", "-Werror"])
def test_the_plugin_adds_no_warnings(pytester, monkeypatch, option):
    monkeypatch.setenv("RETRYTRAP_HOME", str(pytester.path / "home"))
    pytester.makepyfile(f"""
        import gc, pytest

        @pytest.mark.parametrize("again", [1, 2])
        @pytest.mark.retrytrap("refund-retry")
        def test_it(trap, again):
            trap.run({scripted("stable")})
            trap.stripe().v1.balance.retrieve()
            gc.collect()
    """)
    pytester.runpytest_subprocess(option).assert_outcomes(passed=2, warnings=0)
