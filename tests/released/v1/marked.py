"""A user's tests, with every argument of both markers."""

import pytest

AGENT = ["python", "agent.py"]


@pytest.mark.retrytrap(scenario="refund-retry", upstream="twin", routes={}, result="fail")
def test_on_the_twin(trap):
    trap.run([*AGENT, "blind"])
    assert len(trap.objects("refund")) == 2


@pytest.mark.retrytrap(cassette="keyed.cassette")
def test_on_a_cassette(trap):
    assert "Refunded re_" in trap.run([*AGENT, "keyed"]).stdout


@pytest.mark.retrytrap_explore(
    [*AGENT, "keyed"], "refund-retry", only=["rerun", "429"], skip=["429"], routes={}
)
def test_explored(trial, tmp_path):
    assert trial.run(tmp_path).result == "pass"
