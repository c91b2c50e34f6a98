"""The twin is the independent truth: it shares no code with the auditor."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from retrytrap.config.schema import AuditSettings
from retrytrap.model.recording import Outcome
from retrytrap.providers import Providers
from retrytrap.twin import Twin
from tests.judge.steps import closed
from tests.judge.verdicts import cassette
from tests.support.judging import audit
from tests.support.recordings import get, lost, post, refused

AUTH = [("Authorization", "Bearer sk_test_1")]
ROUTES = [
    ("/v1/refunds", "charge=ch_{n}&amount={amount}"),
    ("/v1/refunds", "amount={amount}&payment_intent=pi_{n}&reason=duplicate"),
    ("/v1/charges/ch_{n}/refunds", "amount={amount}"),
]

attempts = st.tuples(
    st.sampled_from(["none", "none", "402 after", "close after", "502 before"]),
    st.sampled_from(["same", "new", "absent"]),
    st.sampled_from(ROUTES),
    st.sampled_from(["", "", "list", "charge"]),
    st.booleans(),  # whether the recording has lost the answer
)
# Each task is one refund that the agent means to make, and retries until it is told that it worked.
tasks = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([1000, 2000]), st.lists(attempts, min_size=1, max_size=4)),
    min_size=1,
    max_size=4,
    unique_by=lambda task: task[:2],
)


def perform(plan):
    """The steps as recorded, how many refunds were made, and how many of those were too many."""
    seed = {"charges": [{"id": f"ch_{n}", "payment_intent": f"pi_{n}", "amount": 10**6} for n in range(2)]}
    twin, steps, excess = Twin(seed, clock=lambda: 1000), [], 0
    for number, (n, amount, tries) in enumerate(plan):
        before = len(twin.objects("refund"))
        for index, (fault, keying, (path, body), read, erased) in enumerate(tries):
            key = {"same": f"task{number}", "new": f"task{number}-{index}", "absent": ""}[keying]
            request = post(path.format(n=n), body.format(n=n, amount=amount), key, headers=AUTH)
            outcome = (
                refused() if fault == "502 before" else Outcome(answer=twin.handle(request), delivered=True)
            )
            outcome = {"402 after": lost, "close after": closed}.get(fault, lambda same: same)(outcome)
            steps.append((request, Outcome() if erased else outcome))
            if fault == "none" and outcome.answer.status == 200:
                break
            if read:
                reading = get(
                    f"/v1/refunds?charge=ch_{n}" if read == "list" else f"/v1/charges/ch_{n}", headers=AUTH
                )
                steps.append((reading, Outcome(answer=twin.handle(reading), delivered=True)))
        excess += max(len(twin.objects("refund")) - before - 1, 0) * amount
    return steps, len(twin.objects("refund")), excess


def audited(steps):
    return audit([cassette(*steps)], Providers(), AuditSettings(), effects=True)


@settings(max_examples=400)
@given(tasks)
def test_the_truth_lies_within_the_bounds_and_a_duplicate_never_passes(plan):
    steps, made, excess = perform(plan)
    found = audited(steps)
    assert sum(effect.certain for effect in found.effects) <= made <= len(found.effects)
    assert (
        sum(total.excess for total in found.totals) <= excess <= sum(t.excess_at_most for t in found.totals)
    )
    if excess:
        assert {finding.kind for finding in found.findings} - {"risk"}


@given(tasks, st.integers())
def test_order_of_parameters_and_names_of_keys_change_nothing(plan, seed):
    def respelled(request):
        fields = request.body.split(b"&")
        random.Random(seed).shuffle(fields)
        headers = [
            (name, f"{value[::-1]}!" if name == "Idempotency-Key" else value)
            for name, value in request.headers
        ]
        return replace(request, body=b"&".join(fields), headers=headers)

    def essence(steps):
        return [(f.kind, f.excess, f.excess_at_most, f.headline) for f in audited(steps).findings]

    steps, _, _ = perform(plan)
    assert essence([(respelled(request), outcome) for request, outcome in steps]) == essence(steps)
