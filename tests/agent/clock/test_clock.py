"""The agent, the twin and the cassette share one clock, which skips whatever would only be waited for."""

import json
import sys
import time
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from retrytrap import read_recording
from retrytrap.pipeline import clock
from tests.support.command import cli
from tests.support.proxy import SEED

HERE = Path(__file__).parent
PYTHON = [sys.executable, HERE / "waits.py"]
# Real time goes on too, and a busy machine may take this much of it.
SLACK = 60


@pytest.fixture(params=["python", pytest.param("node", marks=pytest.mark.integration)])
def program(request, here):
    is_python = request.param == "python"
    return PYTHON if is_python else [request.getfixturevalue("need")("node"), HERE / "waits.mjs"]


def run(*command, scenario="fast_forward: true"):
    """What the agent printed. Were its waits real, its time would run out."""
    Path("s.yaml").write_text(SEED + scenario)
    Path("x.cassette").unlink(missing_ok=True)
    ended = cli("run", "s.yaml", "--timeout=120", "--cassette=x.cassette", "--", *command)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return json.loads(ended.stdout.splitlines()[0])


def test_every_wait_takes_its_time_on_the_runs_clock(program):
    took = run(*program, "waits")
    assert took == dict.fromkeys(took, pytest.approx(600 + SLACK / 2 - 0.1, abs=SLACK / 2))


def test_every_clock_shows_the_runs_time(program):
    times = run(*program, "clocks")
    [exchange] = (recording := read_recording("x.cassette")).exchanges
    assert exchange.started - recording.header.created == pytest.approx(3 * 3600, abs=SLACK)
    assert times == dict.fromkeys(times, pytest.approx(exchange.started, abs=SLACK))


def test_no_watchdog_is_woken_ahead_of_work_that_would_end_first(here):
    assert run(*PYTHON, "watched") == []


def test_no_time_is_skipped_while_the_kernel_holds_half_a_message(program):
    assert run(*program, "in_pieces") < SLACK


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=4), min_size=2, max_size=5))
def test_sleepers_wake_in_the_order_of_real_time(here, minutes):
    expected = sorted(total for each in minutes for total in accumulate(each))
    assert run(*PYTHON, "in_order", json.dumps(minutes)) == expected


@pytest.mark.parametrize("given_clock", [None, 1_700_000_000])
def test_the_twin_has_the_agents_time_unless_the_scenario_sets_one(proxy, given_clock):
    began = int(time.time())
    created = (
        proxy(f"{SEED}clock: {json.dumps(given_clock)}")
        .client()
        .get("/v1/charges/ch_test_200")
        .json()["created"]
    )
    assert created == given_clock if given_clock else began <= created <= time.time()


@given(
    now=st.integers(1_800_000_000, 1_840_000_000),
    seconds=st.integers(0, 11 * 3600),
    zone=st.sampled_from(["UTC", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland", "Etc/GMT+12"]),
)
def test_a_late_run_begins_early_enough_to_end_on_the_same_date(now, seconds, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        patch.setattr(clock.time, "time", lambda: now)
        time.tzset()
        shift = clock.shift_for(seconds)
    time.tzset()

    def stays(began):
        zones = UTC, ZoneInfo(zone)
        return all(
            len({datetime.fromtimestamp(at, tz).date() for at in (began, began + seconds)}) == 1
            for tz in zones
        )

    assert stays(now + shift) and -86_400 < shift <= 0
    assert (shift == 0) == stays(now)
