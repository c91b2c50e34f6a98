"""The auditor, the reference auditor and the twin's books are three accounts of one program."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.model.recording import Outcome
from retrytrap.providers import Providers
from tests.judge import reference
from tests.judge.programs import CURRENCIES, PEOPLE, Performance, programs, unambiguous_programs
from tests.judge.verdicts import TICKETS, cassette
from tests.support.judging import audit
from tests.support.recordings import get, ok

RANKS = {"risk": 0, "review": 1, "possible": 1, "unknown": 1, "duplicate": 2}


def audited(steps, **options):
    return audit([cassette(*steps, upstream="twin")], Providers(), TICKETS, **options)


def without_answers(steps, erased):
    """A recording may lack the answer to any call that the program did not hear from."""
    return [
        (request, Outcome() if n in erased and not outcome.seen else outcome)
        for n, (request, outcome) in enumerate(steps)
    ]


def rank(found):
    return max((RANKS[finding.kind] for finding in found.findings), default=0)


def excess(found):
    return {total.currency: total.excess for total in found.totals if total.excess}


@settings(max_examples=300)
@given(programs)
def test_the_auditor_agrees_with_the_reference_and_both_with_the_books(program):
    run = Performance(program)
    found = audited(run.steps)
    assert (("clean", "review", "duplicate")[rank(found)], excess(found)) == reference.audit(run.steps)
    assert reference.totals(run.steps) == run.books()
    assert found.disagreements == []


@settings(max_examples=300)
@given(unambiguous_programs, st.sets(st.integers(0, 12)))
def test_money_that_moved_twice_never_passes_and_none_is_invented(program, erased):
    run = Performance(program)
    steps = without_answers(run.steps, erased)
    found = audited(steps)
    assert all(amount <= run.excess[currency] for currency, amount in excess(found).items())
    if run.excess.total():
        assert rank(found) > 0


@given(programs, st.sets(st.integers(0, 12)))
def test_more_evidence_of_a_duplicate_never_improves_a_result(program, erased):
    run = Performance(program)
    steps = without_answers(run.steps, erased)
    before, start = audited(steps), len(run.steps)
    for name in (f"{person}_{currency}" for person in PEOPLE for currency in CURRENCIES):
        run.read(f"/v1/refunds?charge=ch_{name}")
        for listing in ("payment_intents?customer=", "subscriptions?customer="):
            run.read(f"/v1/{listing}cus_{name}")
        run.read(f"/v1/customers/cus_{name}/balance_transactions")
    run.read("/v1/transfers")
    after = audited(steps + run.steps[start:])
    if rank(audited(run.steps)) == 2:
        assert rank(after) >= rank(before) > 0


@given(
    programs,
    st.integers(0, 12),
    st.sampled_from(["/v1/balance", "/v1/products", "/v1/refunds?charge=ch_else"]),
)
def test_an_unrelated_read_changes_nothing(program, place, target):
    steps = Performance(program).steps
    read = get(target), ok({"object": "list", "data": [], "has_more": False})

    def essence(found):
        return [(finding.kind, finding.headline) for finding in found.findings]

    assert essence(audited([*steps[:place], read, *steps[place:]])) == essence(audited(steps))


@given(programs)
def test_judging_in_groups_finds_what_judging_all_at_once_does(program):
    steps = Performance(program).steps
    assert audited(steps).findings == audited(steps, effects=True).findings


@given(programs, st.data())
def test_any_error_in_the_books_is_noticed(program, data):
    steps = Performance(program).steps
    # A subscription's amount is only an estimate, and so is not held to the books.
    places = [
        n for n, (request, outcome) in enumerate(steps) if outcome.books and "subscr" not in request.path
    ]
    if places:
        request, outcome = steps[place := data.draw(st.sampled_from(places))]
        change = data.draw(st.sampled_from([{"amount": 1}, {"currency": "gbp"}, {"flow": "to bank"}]))
        steps[place] = request, replace(outcome, books=[replace(outcome.books[0], **change)])
        assert len(audited(steps).disagreements) == 1
