import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.model.faults import Fault
from retrytrap.model.http import Omitted, Response
from retrytrap.model.recording import Outcome, Problem
from retrytrap.providers.idempotency import key_in_use, key_misused
from tests.support.recordings import (
    REFUND,
    again,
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

OTHER = "charge=ch_test_200&amount=3000"
FIRST, SECOND = ok(made("re_1")), ok(made("re_2"))
BLIND = [(refund("A"), lost(FIRST)), (refund("B"), SECOND)]
SAFE = [(refund("A"), lost(FIRST)), (refund("A"), again(made("re_1")))]


def echo(outcome, shown):
    return Outcome(sent=False, shown=shown, delivered=True, fault=replace(outcome.fault, echo=True))


@pytest.mark.parametrize(
    ("steps", "keys", "answers", "unused"),
    [
        (BLIND, "XY", [402, "re_2"], []),
        (BLIND, "BA", [402, "re_2"], []),
        (BLIND, "XX", [402, "re_1"], [2]),
        (BLIND, "XYZ", [402, "re_2", "miss"], []),
        (BLIND, "XYX", [402, "re_2", "re_1"], []),
        (BLIND, ["", ""], [402, "re_2"], []),
        (BLIND, "", [], [1, 2]),
        (SAFE, "XX", [402, "re_1"], []),
        (SAFE, "XXX", [402, "re_1", "re_1"], []),
        (SAFE, "XY", [402, "miss"], [2]),
        (SAFE, "XA", [402, "miss"], [2]),
        (SAFE, ["", ""], [402, "miss"], [2]),
        ([(refund(), lost(FIRST)), (refund(), SECOND)], "XX", [402, "re_1"], [2]),
        ([(refund("A"), refused()), (refund("A"), FIRST)], "XY", [502, "miss"], [2]),
        ([(refund("A"), refused()), (refund("B"), FIRST)], "XX", [502, "re_1"], []),
        ([*BLIND, (refund("A"), again(made("re_1")))], "XXY", [402, "re_1", "re_2"], []),
    ],
)
def test_keys_match_up_to_renaming(steps, keys, answers, unused):
    played = replayer_of(*steps)
    assert told(played, *map(refund, keys)) == answers
    assert played.unused() == unused


def test_a_fault_is_applied_again_apart_from_the_true_answer():
    played = replayer_of(
        (refund("A"), lost(FIRST)), (refund("B"), lost(SECOND, 502)), (refund("C"), ok(made("re_3")))
    )
    outcomes = [played.play(refund("X")).outcome for _ in range(3)]
    assert [outcome.seen.status for outcome in outcomes] == [402, 502, 200]
    assert [outcome.answer.json()["id"] for outcome in outcomes] == ["re_1"] * 3
    assert [outcome.answer.header("idempotent-replayed") for outcome in outcomes] == ["", "true", "true"]


@pytest.mark.parametrize("kind", ["close", "reset", "hang", "truncate", "crash"])
def test_a_lost_connection_is_lost_again_and_the_key_still_holds_the_answer(kind):
    fault = Fault(kind=kind, when="after-commit")
    played = replayer_of((refund("A"), replace(FIRST, delivered=False, fault=fault)), (refund("B"), SECOND))
    assert played.play(refund("X")).outcome == Outcome(answer=FIRST.answer, fault=fault)
    assert told(played, refund("X")) == ["re_1"]


@pytest.mark.parametrize("sent", [True, False])
def test_a_key_holds_a_stored_500(sent):
    stored = lost(FIRST if sent else Outcome(sent=False, delivered=True), 500, "stored-500")
    played = replayer_of((refund("A"), stored), (refund("B"), SECOND))
    assert told(played, refund("X"), refund("X")) == [500, 500]
    outcome = played.play(refund("X")).outcome
    assert (outcome.sent, outcome.fault.echo, outcome.shown.header("idempotent-replayed")) == (
        False,
        True,
        "true",
    )
    assert told(played, refund("Y")) == ["re_2"]


def test_a_new_key_is_not_shown_another_keys_stored_500():
    stored = lost(FIRST, 500, "stored-500")
    played = replayer_of((refund("A"), stored), (refund("A"), echo(stored, stored.shown)))
    assert told(played, refund("X"), refund("Y"), refund("X")) == [500, "miss", 500]


@pytest.mark.parametrize("second", ["A", "B"])
def test_a_late_commit_holds_its_key_until_it_lands(second):
    late = replace(lost(FIRST, 504, "late-commit", "before-commit"), answered=2.75)
    played = replayer_of(
        (refund("A"), late), (refund(second), echo(late, key_in_use("A")) if second == "A" else SECOND)
    )
    assert told(played, *[refund("X")] * 3) == [504, 409, "re_1"]


def test_an_expired_key_runs_again():
    expired = replace(SECOND, fault=Fault(kind="expired-key", when="before-commit"))
    played = replayer_of((refund("A"), FIRST), (refund("A"), expired))
    assert told(played, *[refund("X")] * 3) == ["re_1", "re_2", "re_2"]


def test_a_key_whose_fate_is_unknown_holds_nothing():
    dropped = Outcome(problem=Problem("network", "the upstream hung up"))
    assert told(replayer_of((refund("A"), dropped)), refund("X"), refund("X")) == ["nothing", "miss"]


@pytest.mark.parametrize(
    ("status", "headers", "second"),
    [
        (402, [], 402),
        (500, [], 500),
        (400, [("Stripe-Should-Retry", "false")], 400),
        (400, [], "re_1"),
        (429, [], "re_1"),
        (503, [], "re_1"),
    ],
)
def test_which_real_errors_a_key_holds(status, headers, second):
    played = replayer_of((refund("A"), ok({"error": {}}, status, headers)), (refund("B"), FIRST))
    assert told(played, refund("X"), refund("X")) == [status, second]


def test_one_key_cannot_serve_two_different_writes():
    played = replayer_of((refund("A"), FIRST), (refund("B", OTHER), SECOND))
    played.play(refund("X"))
    assert played.play(refund("X", OTHER)).outcome.seen.json()["error"]["type"] == "idempotency_error"
    assert told(played, refund("Y", OTHER)) == ["re_2"]


@pytest.mark.parametrize(("keys", "answers"), [("XXY", [402, 400, "re_2"]), ("XY", [402, "re_2"])])
def test_a_recorded_clash_is_played_only_to_the_key_that_clashes(keys, answers):
    clash = Outcome(answer=key_misused("A"), delivered=True)
    played = replayer_of(
        (refund("A"), lost(FIRST)), (refund("A", OTHER), clash), (refund("B", OTHER), SECOND)
    )
    assert told(played, refund(keys[0]), *(refund(key, OTHER) for key in keys[1:])) == answers


def test_a_retry_that_changes_a_volatile_field_clashes_as_it_would_at_stripe():
    def stamped(key, time):
        return refund(key, f"{REFUND}&metadata[at]={time}")

    played = replayer_of(
        (stamped("A", 1), lost(FIRST)), (stamped("A", 1), again(made("re_1"))), volatile=["at"]
    )
    assert told(played, stamped("X", 2), stamped("X", 3), stamped("X", 2)) == [402, 400, "re_1"]


def test_a_key_belongs_to_one_account():
    one, two = (post("/v1/refunds", REFUND, "A", headers=[("Stripe-Account", f"acct_{n}")]) for n in (1, 2))
    assert told(replayer_of((one, FIRST), (two, SECOND)), two, one) == ["re_2", "re_1"]


def test_a_replay_whose_original_is_not_on_the_recording_is_played():
    assert told(replayer_of((refund("A"), again(made("re_1")))), refund("X"), refund("X")) == ["re_1", "re_1"]


def test_an_api_that_ignored_the_key_ignores_it_again():
    def ticket(key):
        return post("/tickets", {"title": "late"}, key, host="desk.test")

    played = replayer_of((ticket("A"), ok({"id": 1})), (ticket("A"), ok({"id": 2})))
    assert told(played, ticket("X"), ticket("X")) == [1, 2]


def test_keys_that_another_recorder_filtered_are_not_one_key():
    played = replayer_of((refund("<KEY>"), FIRST), (refund("<KEY>"), SECOND), foreign="VCR")
    assert told(played, refund("X"), refund("Y")) == ["re_1", "re_2"]


def test_the_answer_echoes_the_new_key():
    played = replayer_of((refund("A"), ok(made("re_1"), headers=[("Idempotency-Key", "A")])))
    assert played.play(refund("X")).outcome.seen.header("idempotency-key") == "X"


def test_an_answer_that_was_not_stored_is_a_miss():
    huge = Outcome(answer=Response(status=200, omitted=Omitted(2**30, "00")), delivered=True)
    assert "#1 was not stored" in why(replayer_of((refund("A"), huge)), refund("X"))


@given(st.lists(st.sampled_from("ABC"), max_size=6), st.lists(st.sampled_from("WXYZ"), max_size=8))
def test_no_two_keys_get_one_object_and_no_key_gets_two(recorded, sent):
    steps = [
        (refund(key), (again if key in recorded[:n] else ok)(made(f"re_{key}")))
        for n, key in enumerate(recorded)
    ]
    answers = told(replayer_of(*steps), *map(refund, sent))
    served = {(key, answer) for key, answer in zip(sent, answers, strict=True) if answer != "miss"}
    assert len(served) == len({key for key, _ in served}) == len({answer for _, answer in served})
    assert len(served) == min(len(set(recorded)), len(set(sent)))
