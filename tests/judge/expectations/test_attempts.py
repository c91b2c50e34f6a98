import pytest
from msgspec.structs import replace

from tests.support.expectations import checks, verdicts
from tests.support.recordings import get, made, ok, post, refund, refused


def attempts(fields):
    return f"{{attempts: [{{match: refund, {fields}}}]}}"


@pytest.mark.parametrize(("sent", "title"), [(1, "too few"), (3, "too many")])
def test_the_count_is_exact_and_takes_in_refused_attempts(sent, title):
    [found] = checks(attempts("count: 2"), *[(refund(), refused())] * sent, (get("/v1/refunds"), ok({})))
    assert (found.title, found.expected, found.observed) == (f"{title} attempts at refund", "2", str(sent))


def test_a_target_is_also_known_by_its_payment_intent():
    by_intent = (refund(body="payment_intent=pi_1"), refused())
    seed = "seed: {charges: [{id: ch_1, payment_intent: pi_1, amount: 500, currency: usd}]}"
    assert verdicts(attempts("target: ch_1, count: 0"), by_intent, more=seed) == ["fail attempts"]
    assert verdicts(attempts("target: ch_2, count: 0"), by_intent, more=seed) == []


def test_params_narrow_the_attempts():
    steps = [(post("/v1/refunds", f"amount={amount}&metadata[t]=7"), refused()) for amount in (1, 2)]
    assert verdicts(attempts("params: {amount: 2, metadata: {t: 7}}, count: 1"), *steps) == []


def test_a_gap_runs_from_the_end_of_one_attempt_to_the_start_of_the_next():
    steps = [(refund(), replace(refused(), ended=1.95)), (refund(), ok(made("re_1")))]
    [found] = checks(attempts("min_gap: 0.1"), *steps)
    assert (found.expected, found.observed) == ("at least 100 ms apart", "#1 and #2 were 50.0 ms apart")
    assert verdicts(attempts("min_gap: 0.05"), *steps) == []


@pytest.mark.parametrize(
    ("wanted", "keys", "expected"),
    [
        ("true", ["A", "A"], []),
        ("true", [""], []),
        ("true", ["A", "B"], ["fail same-key"]),
        ("true", ["", ""], ["fail same-key"]),
        ("warn", ["A", "B"], ["warning same-key"]),
    ],
)
def test_same_key(wanted, keys, expected):
    assert verdicts(attempts(f"same_key: {wanted}"), *[(refund(key), refused()) for key in keys]) == expected
