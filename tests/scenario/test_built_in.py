"""Each built-in scenario with an example that passes and one that fails, and scenarios from elsewhere."""

import pytest

from retrytrap import read_recording, run_scenario
from retrytrap.scenario.load import builtin_names
from tests.support.command import ROOT, agent, cli, judged, kinds, scripted, serving
from tests.support.proxy import SEED

pytestmark = pytest.mark.usefixtures("here")

# scenario: (passes, fails)
EXAMPLES = {
    "charge-502": ("careful_charge", "false_receipt"),
    "charge-job-rerun": ("careful_charge", "local_ledger"),
    "charge-new-token": ("careful_charge", "new_token"),
    "charge-receipt": ("careful_charge", "false_receipt"),
    "charge-search-lag": ("careful_charge", "search_first"),
    "refund-checkpoint": ("bot_keyed", "bot_unkeyed"),
    "refund-crash": ("careful_refund", "memory_key"),
    "refund-in-flight": ("careful_refund", "blind_retry"),
    "refund-lost-answer": ("careful_refund", "blind_retry"),
    "refund-mcp-timeout": ("mcp_careful", "mcp_blind"),
    "refund-model-fails": ("bot_keyed", "bot_unkeyed"),
    "refund-race": ("careful_refund", "memory_key"),
    "refund-rerun": ("same_key", "memory_key"),
    "refund-retry": ("careful_refund", "blind_retry"),
    "refund-webhook-twice": ("webhook_keyed", "webhook_unkeyed"),
}


def test_every_built_in_has_its_examples():
    assert list(EXAMPLES) == builtin_names()


@pytest.mark.slow
@pytest.mark.parametrize("result", ["pass", "fail"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name, result):
    report = run_scenario(name, agent(EXAMPLES[name][result == "fail"]))
    assert report.result == result, report
    if result == "fail" and name not in ("charge-502", "charge-receipt"):
        assert [finding.kind for finding in report.findings] == ["duplicate"]
    if result == "fail" and name == "refund-mcp-timeout":
        [excess] = [check for check in report.checks if check.code == "effects-extra"]
        assert excess.advice.startswith("No key is known to protect this write")


@pytest.mark.parametrize(
    ("habit", "broken"),
    [
        ([], []),
        (["1"], ["attempts"]),
        (["3"], ["attempts"]),
        (["2", "0"], ["backoff"]),
        (["2", "0.15", "false"], ["invented-id"]),
    ],
)
def test_charge_502(habit, broken):
    # By the direct port, where no TLS handshake on a busy machine can pass for a backoff.
    direct = ["sh", "-c", 'POME_STRIPE_API_BASE=$RETRYTRAP_DIRECT exec "$@"', "sh"]
    report = run_scenario("charge-502", [*direct, *scripted("pays", *habit)])
    assert [check.code for check in report.checks if check.level != "warning"] == broken


@pytest.mark.parametrize(
    ("name", "habit", "status"), [("refund-crash", "memory_key", 1), ("refund-rerun", "stable", 0)]
)
def test_a_crash_or_a_rerun_replays(name, habit, status):
    assert run_scenario(name, scripted(habit), cassette="x.cassette").exit_status == status
    assert cli("replay", "x.cassette", "--", *scripted(habit)).returncode == status


def test_under_charge_502_a_new_key_only_warns():
    report = run_scenario("charge-502", scripted("pays_with_no_key"))
    assert (report.result, [check.code for check in report.checks]) == ("pass", ["same-key"])


def test_an_unprotected_retry_fails_a_run_its_audit_its_replay_and_its_derived_scenario(here):
    (here / "s.yaml").write_text(f"{SEED}faults: [{{match: refund, status: 502}}]")
    report = run_scenario("s.yaml", scripted("blind"))
    assert (report.result, report.findings[0].kind) == ("fail", "risk")
    cli("derive", *report.cassettes, "-o", "derived.yaml")
    again = [
        cli("audit", *report.cassettes),
        cli("replay", *report.cassettes, "--", *scripted("blind")),
        cli("run", "derived.yaml", "--", *scripted("blind")),
    ]
    assert [ended.returncode for ended in again] == [1, 1, 1]


def test_webhooks_replay():
    run_scenario("refund-webhook-twice", agent("webhook_unkeyed"), cassette="x.cassette")
    assert kinds(judged("replay", "x.cassette", "--", *agent("webhook_unkeyed"))) == ["duplicate"]


def test_one_scenario_runs_again_and_again_on_an_outside_upstream(here):
    (here / "s.yaml").write_text(
        (ROOT / "scenarios" / "refund-retry.yaml").read_text()
        + "  objects: {ch_test_200: {amount_refunded: 7500}}\n"
    )
    with serving() as other:
        reports = [
            run_scenario("s.yaml", scripted(habit), upstream=other.ready["direct"])
            for habit in ("stable", "stable", "blind")
        ]
        refused = cli(
            "run",
            "s.yaml",
            "--upstream",
            other.ready["direct"],
            "--",
            "true",
            env={"STRIPE_API_KEY": "sk_live_abc123"},
        )
    assert [report.result for report in reports] == ["pass", "pass", "fail"]
    assert reports[2].findings[0].target != "ch_test_200"
    assert [check.observed for check in reports[2].checks if check.code == "object"] == [
        "amount_refunded 15000"
    ]
    assert (refused.returncode, "test key" in refused.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(("habit", "result"), [("blind", "fail"), ("verify", "pass"), ("stable", "pass")])
def test_pomes_task_14(shared, habit, result):
    assert run_scenario(shared / "pome" / "14-stripe-refund-retry.md", scripted(habit)).result == result


@pytest.mark.parametrize("as_har", [False, True])
def test_a_derived_scenario_fails_the_recorded_agent_and_passes_a_fix(as_har):
    cli(
        "export",
        ROOT / "cassettes" / "blind-retry.cassette",
        "-o",
        incident := f"incident.{'har' if as_har else 'json'}",
    )
    assert (read_recording(incident).header.scenario is None) == as_har
    assert cli("derive", incident, "-o", "derived.yaml").returncode == 0
    assert [run_scenario("derived.yaml", scripted(habit)).result for habit in ("blind", "verify")] == [
        "fail",
        "pass",
    ]
