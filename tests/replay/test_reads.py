import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.model.faults import Fault
from retrytrap.model.http import Response
from retrytrap.model.recording import Outcome
from tests.support.recordings import (
    get,
    listed,
    lost,
    made,
    ok,
    post,
    refund,
    refused,
    replayer_of,
    told,
    why,
)

LIST = get("/v1/refunds?charge=ch_test_200")
WRITE = (refund("A"), ok(made("re_1")))
AROUND = [(LIST, ok(listed())), WRITE, (LIST, ok(listed("re_1")))]


def test_equal_reads_come_in_order_and_the_last_repeats():
    played = replayer_of(*[(get("/job", "jobs.test"), ok({"id": state})) for state in ("queued", "done")])
    assert told(played, *[get("/job", "jobs.test")] * 3) == ["queued", "done", "done"]


def test_a_read_repeats_until_the_write_is_made():
    assert told(replayer_of(*AROUND), LIST, LIST, refund("X"), LIST, LIST) == [
        [],
        [],
        "re_1",
        ["re_1"],
        ["re_1"],
    ]


def test_a_read_from_before_the_write_is_passed_over_once_it_is_made():
    played = replayer_of(*AROUND)
    assert told(played, refund("X"), LIST) == ["re_1", ["re_1"]]
    assert played.unused() == [1]


@pytest.mark.parametrize(
    "target",
    [
        "/v1/refunds?charge=ch_test_200",
        "/v1/refunds?payment_intent=pi_test_200",
        "/v1/refunds?limit=3&starting_after=re_0",
        "/v1/refunds/re_1",
        "/v1/charges/ch_test_200",
        "/v1/charges/ch_test_200/refunds",
        "/v1/charges",
        "/v1/balance",
        "/v1/events",
    ],
)
def test_no_read_belies_the_writes_made(target):
    read = (get(target), ok(listed()))
    before = replayer_of(read, WRITE)
    assert told(before, get(target), refund("X")) == [[], "re_1"]
    assert "recorded before #2 POST /v1/refunds, which this run has made" in why(before, get(target))
    after = replayer_of(WRITE, read)
    assert "recorded after #1 POST /v1/refunds, which this run has not made" in why(after, get(target))
    assert told(after, refund("X"), get(target)) == ["re_1", []]


@pytest.mark.parametrize("target", ["/v1/charges/ch_test_300", "/v1/customers", "/v1/refunds?charge=ch_9"])
def test_a_write_holds_up_no_read_of_something_else(target):
    assert told(replayer_of(WRITE, (get(target), ok(listed()))), get(target)) == [[]]


def test_a_list_that_shows_the_duplicate_is_not_served_to_the_cured_agent():
    steps = [
        (refund("A"), lost(WRITE[1])),
        (refund("B"), ok(made("re_2"))),
        (LIST, ok(listed("re_2", "re_1"))),
    ]
    assert told(replayer_of(*steps), refund("X"), refund("X"), LIST) == [402, "re_1", "miss"]


def test_a_write_that_did_nothing_is_reflected_in_no_read():
    assert told(replayer_of((refund("A"), refused()), (LIST, ok(listed()))), LIST) == [[]]


def test_a_read_during_a_late_commit_misses_it_again():
    late = replace(lost(WRITE[1], 504, "late-commit", "before-commit"), answered=2.75)
    played = replayer_of((refund("A"), late), (LIST, ok(listed())), (LIST, ok(listed("re_1"))))
    assert told(played, refund("X"), LIST, LIST) == [504, [], ["re_1"]]


def test_a_faulted_read_fails_once():
    assert told(replayer_of((LIST, lost(ok(listed()), 502))), LIST, LIST) == [502, []]
    assert told(replayer_of((LIST, ok(listed())), (LIST, refused())), LIST, LIST, LIST) == [[], 502, []]


def test_a_stale_read_stays_marked_when_it_repeats():
    stale = replace(ok(listed()), fault=Fault(kind="stale-read", when="before-commit"))
    played = replayer_of((LIST, stale))
    assert [played.play(LIST).outcome.fault for _ in range(2)] == [stale.fault] * 2


@pytest.mark.parametrize(
    ("write", "read", "related"),
    [
        ("/api/v2/tickets", "/api/v2/tickets", True),
        ("/api/v2/tickets", "/api/v2/tickets/7", True),
        ("/api/v2/tickets/7", "/api/v2/tickets", True),
        ("/api/v2/tickets/7/close", "/api/v2/tickets/7", True),
        ("/api/v2/tickets/7/close", "/api/v2/tickets/8", False),
        ("/api/v2/tickets", "/api/v2/users", False),
        ("/tickets", "/", False),
    ],
)
def test_on_other_apis_paths_tell_what_a_write_is_about(write, read, related):
    steps = [(post(write, host="desk.test"), ok({"id": 7})), (get(read, "desk.test"), ok({"id": 7}))]
    assert told(replayer_of(*steps), get(read, "desk.test")) == ["miss" if related else 7]


@given(st.permutations([0, 1, 2] * 5))
def test_concurrent_agents_replay_in_any_interleaving(turns):
    def script(n):
        refunds, customers = get(f"/v1/refunds?charge=ch_{n}"), get(f"/v1/customers?email={n}@x.test")
        return [
            (customers, ok(listed())),
            (post("/v1/customers", f"email={n}@x.test"), ok({"id": f"cus_{n}", "email": f"{n}@x.test"})),
            (refunds, ok(listed())),
            (refund(f"key{n}", f"charge=ch_{n}"), ok(made(f"re_{n}", f"ch_{n}"))),
            (refunds, ok(listed(f"re_{n}"))),
        ]

    played = replayer_of(*script(0), *script(1), *script(2))
    scripts = [iter(script(n)) for n in range(3)]
    for turn in turns:
        request, outcome = next(scripts[turn])
        assert played.play(request).outcome == outcome
    assert not played.unused()


def test_latency_is_the_wait_for_the_start_of_a_stream():
    stream = Response(status=200, body=b"ab", chunks=[(0.0, 1), (2.0, 1)])
    assert replayer_of((LIST, Outcome(answer=stream, delivered=True, ended=3.5))).play(LIST).latency == 0.5
