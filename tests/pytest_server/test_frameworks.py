"""Searches of Django and SQLAlchemy apps, in an environment that has nothing of retrytrap."""

import re
import shlex

import pytest

from tests.support.command import COMMAND


def test_a_flawed_django_job_is_convicted_at_its_line_and_the_fixed_one_passes(suite, apps_python):
    shop = suite("shop", apps_python)
    results = shop.search("-n2", "test_refunds.py", options=["--fail-fast"])
    assert results["test_fixed"] == "passed", shop.said
    assert "$150.00 refunded, $75.00 intended" in results["test_flawed"]
    assert "line       shop/jobs.py:13" in results["test_flawed"]
    assert "two copies at once, since the test's database is in memory" in shop.said

    _, *words = shlex.split(re.search(r"reproduce  (.*)", results["test_flawed"])[1])
    [(name, again)] = shop.run([*COMMAND, *words]).items()
    assert (name, "FAIL  duplicate refund" in again, "baseline" in again) == ("test_flawed", True, False)


def test_django_copies_race_only_where_they_can_share_the_database(suite, apps_python):
    shop = suite("shop", apps_python)
    results = shop.search("--ds=shop.on_disk", "test_careful.py")
    shop.check_names(results)
    assert len(results) == 9 and '"two copies at once"' in results["test_flawed_race"]
    assert "since the job locks rows, and SQLite ignores that" in shop.said
    assert "since the test runs in a transaction" in shop.said


@pytest.mark.parametrize("tests", ["async", pytest.param("not async", marks=pytest.mark.slow)])
def test_a_session_loses_what_the_job_had_not_committed_and_keeps_the_fixtures_rows(
    suite, apps_python, tests
):
    app = suite("alchemy", apps_python)
    results = app.search("-k", tests, options=["--fail-fast"])
    app.check_names(results)
    assert len(results) >= 2 and "they would have to share the test's one" in app.said
