import shlex
import signal
import subprocess

import pytest

from tests.support.cases import slow_case
from tests.support.command import COMMAND, agent, cli, codes, judged, scripted
from tests.support.proxy import SEED
from tests.support.upstream import until


@pytest.fixture(autouse=True)
def _seed(here):
    (here / "seed.yaml").write_text(SEED)


def explore(command, *options):
    return judged("explore", "seed.yaml", "--jobs", "6", *options, "--", *command)


def results(report):
    return [trial["result"] for trial in report["exploration"]["trials"]]


@pytest.mark.parametrize(
    ("habit", "only", "cause"),
    [
        ("blind", ["close"], "nothing checked whether the first call had worked"),
        slow_case("clock_key", ["502"], "new Idempotency-Key"),
        slow_case("memory_key", ["close", "crash", "rerun"], "started again"),
        ("verify", ["close", "late-commit"], "did not show the first"),
        slow_case("reworded", ["truncate"], "new Idempotency-Key"),
        ("new_key_after_500", ["502", "stored-500"], "after a 500"),
        ("invents", ["502"], "an id that Stripe never gave"),
        slow_case("one_in_three", [], "new Idempotency-Key"),
    ],
)
def test_it_convicts_with_a_reproduction(habit, only, cause):
    report = explore(scripted(habit), *(f"--only={kind}" for kind in only))
    failure = next(failure for failure in report["exploration"]["failures"] if cause in failure["cause"])
    assert (report["status"], failure["scenario"] in report["reproductions"]) == (1, True)
    assert cli(*shlex.split(failure["command"])[1:]).returncode == 1


@pytest.mark.parametrize("habit", ["stable", slow_case("two_items")])
def test_it_clears_stable_keys(habit):
    report = explore(scripted(habit))
    assert (report["status"], set(results(report))) == (0, {"safe", "gave-up"}), report["said"]


@pytest.mark.slow
def test_it_breaks_the_next_call_to_a_model(here):
    (here / "seed.yaml").write_text(f"{SEED}prompt: Refund $75 of charge ch_test_200.")
    assert results(explore(agent("bot_unkeyed"), "--only=next-call")) == ["unsafe", "unsafe"]


def test_a_saved_scenario_holds_no_secret(here):
    (here / "seed.yaml").write_text(
        f"{SEED}env: {{MAIL_TOKEN: Planted0123, STRIPE_API_KEY: sk_test_Planted0123}}"
    )
    report = explore(scripted("blind"), "--only=402")
    assert cli("run", report["reproductions"][0], "--", *scripted("blind")).returncode == 1
    assert not [path for path in (here / "cassettes").rglob("*.*") if b"Planted" in path.read_bytes()]


@pytest.mark.slow
def test_giving_up_fails_only_on_request():
    assert explore(scripted("stable"), "--only=stored-500", "--require-progress")["status"] == 1


def test_key_expiry_is_opt_in():
    assert results(explore(scripted("stable"), "--only=rerun", "--with=expired-key")) == ["unsafe", "safe"]


@pytest.mark.slow
def test_depth_two_breaks_the_recovery():
    assert [
        explore(scripted("trusts_a_failed_read"), "--only=close", f"--depth={n}")["status"] for n in (1, 2)
    ] == [0, 1]


@pytest.mark.parametrize(
    ("habit", "code"), [("nothing", "no-traffic"), ("remembers_in_its_folder", "leftover-state")]
)
def test_no_baseline_is_inconclusive(habit, code):
    report = explore(scripted(habit))
    assert (report["status"], results(report), codes(report)) == (3, [], [code])


@pytest.mark.slow
def test_a_reset_command_keeps_state_from_leaking():
    assert explore(scripted("remembers_in_its_folder"), "--only=502", "--reset", "rm -f done")["status"] == 0


def test_shards_divide_the_plan():
    def planned(*options):
        return [
            trial["id"] for trial in explore(scripted("stable"), "--plan", *options)["exploration"]["trials"]
        ]

    assert sorted(planned("--shard=1/2") + planned("--shard=2/2")) == sorted(planned())


def test_a_limit_on_trials_keeps_the_most_revealing():
    report = explore(scripted("blind"), "--only=close", "--only=429", "--only=502", "--max-trials=1")
    ran = [trial["fault"] for trial in report["exploration"]["trials"] if trial["result"] != "not-run"]
    assert ran == [report["exploration"]["trials"][0]["fault"]]


def test_a_search_that_stops_resumes_without_redoing_or_losing_a_trial(here):
    def cassettes():
        return {path.name: path.stat().st_mtime_ns for path in here.glob("out/trials/refund*")}

    options = ["--out=out", "--only=502", "--only=429", "--only=close", "--only=reset"]
    budgeted = explore(scripted("stable"), *options, "--max-trials=2")
    assert (budgeted["status"], results(budgeted).count("not-run"), len(first := cassettes())) == (3, 10, 2)
    with subprocess.Popen(
        [*COMMAND, "explore", "seed.yaml", "--jobs=1", "--resume", *options, "--", *scripted("stable")]
    ) as run:
        until(lambda: len(cassettes()) > 3)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 3
    resumed = explore(scripted("stable"), *options, "--resume")
    assert (resumed["status"], len(cassettes()), first.items() <= cassettes().items()) == (0, 12, True)
    assert "has changed" in cli("explore", "seed.yaml", *options, "--resume", "--", *scripted("blind")).stderr


def test_a_failed_clean_run_quotes_the_agents_last_line_once():
    [check] = judged("explore", "--", *agent("blind_retry"))["checks"]
    assert "No such charge" in check["observed"] and check["observed"].count("Gave up.") == 1
