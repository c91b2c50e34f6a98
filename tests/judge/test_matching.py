"""Declared effects are one matching, whatever their order. The oracle tries every pairing."""

from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from retrytrap.config.schema import Config
from retrytrap.model.recording import Header, Outcome
from tests.support.judging import judge
from tests.support.recordings import made, ok, recording, refund

CHARGES, AMOUNTS = ["ch_1", "ch_2"], [100, 200]
REFUNDS = st.lists(st.tuples(st.sampled_from(CHARGES), st.sampled_from(AMOUNTS)), min_size=1, max_size=4)
DECLARED = st.lists(
    st.tuples(st.sampled_from([None, *CHARGES]), st.sampled_from([None, *AMOUNTS])), min_size=1, max_size=4
)


def report_of(declared, *steps, **more):
    effects = [
        {"operation": "refund", "target": target, "amount": amount, **more} for target, amount in declared
    ]
    header = Header(id="run", world="twin 1", upstream="twin", scenario={"expect": {"effects": effects}})
    return judge([recording(*steps, header=header)], Config())


def refunded(refunds):
    for n, (charge, amount) in enumerate(refunds):
        yield (
            refund(f"key-{n}", f"charge={charge}&amount={amount}"),
            ok(made(f"re_{n}", charge) | {"amount": amount}),
        )


def most_pairs(declared, refunds):
    padded = [*declared, *[("nothing", 0)] * len(refunds)]
    return max(
        sum(all(wanted in (None, real) for wanted, real in zip(*pair)) for pair in zip(order, refunds))  # noqa: B905
        for order in permutations(padded, len(refunds))
    )


@given(DECLARED, REFUNDS, st.randoms())
def test_what_is_missing_and_extra_is_what_the_best_pairing_leaves(declared, refunds, random):
    report, pairs = report_of(declared, *refunded(refunds)), most_pairs(declared, refunds)
    codes = {check.code for check in report.checks}
    assert ("effects-missing" in codes, "effects-extra" in codes) == (
        pairs < len(declared),
        pairs < len(refunds),
    )
    assert sum(finding.excess_count for finding in report.findings) <= len(refunds) - pairs

    shuffled = report_of(random.sample(declared, len(declared)), *refunded(refunds))
    assert shuffled.findings == report.findings
    assert [(c.code, c.observed) for c in shuffled.checks] == [(c.code, c.observed) for c in report.checks]


def test_refunds_that_crowd_overlapping_declarations_are_one_duplicate():
    report = report_of([(None, None), (None, 100)], *refunded([("ch_1", 100), ("ch_1", 100), ("ch_1", 200)]))
    assert [(finding.kind, finding.excess.amount) for finding in report.findings] == [("duplicate", 100)]


def test_a_refund_with_no_answer_may_be_the_one_declared_in_a_currency():
    unanswered = refund("A", "charge=ch_1&amount=100"), Outcome()
    report = report_of([("ch_1", 100)], unanswered, currency="usd")
    assert (report.result, [check.code for check in report.checks]) == ("inconclusive", ["effects-missing"])
