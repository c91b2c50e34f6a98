import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap.config.schema import Config
from retrytrap.model.errors import InputError
from retrytrap.scenario.load import load_scenario, to_data
from tests.support.expectations import parse

TASK = """\
# Return a lamp

## Task
Refund $5 of `ch_lamp`.

## Checks
- [code] A refund exists on charge "ch_lamp"

## Seed State
```json
{"api_keys": [{"key": "sk_test_lamp"}],
 "charges": [{"id": "ch_lamp", "amount": 900, "currency": "usd", "account_id": "acct_1"}],
 "failure_injection": [
  {"method": "POST", "path": "/v1/refunds", "attempt": 1, "status": 503},
  {"method": "POST", "path": "/v1/refunds", "attempt": 2, "status": 500, "mode": "before_handler"}]}
```

## Config
```yaml
twins: [stripe]
timeout: 20
runs: 3
```
"""


def task(text=TASK):
    return parse(text, "task.md")


def test_a_task_becomes_a_scenario():
    first = {"match": "POST /v1/refunds", "attempt": 1, "when": "after-commit", "status": 503}
    assert to_data(task()) == {
        "description": "Return a lamp",
        "prompt": "Refund $5 of `ch_lamp`.",
        "env": {"POME_STRIPE_API_KEY": "sk_test_lamp", "POME_TASK": "Refund $5 of `ch_lamp`."},
        "direct_env": ["POME_STRIPE_API_BASE"],
        "seed": {"charges": [{"id": "ch_lamp", "amount": 900, "currency": "usd"}]},
        "faults": [first, first | {"attempt": 2, "when": "before-commit", "status": 500, "optional": True}],
        "runs": 3,
        "timeout": 20,
        "expect": {"exists": [{"object": "refund", "where": {"charge": "ch_lamp"}}]},
    }


def exists(kind, **fields):
    return {"exists": [{"object": kind, **fields}]}


@pytest.mark.parametrize(
    ("criterion", "expect"),
    [
        ('[code] The number of refunds on charge "c" is 0', exists("refund", where={"charge": "c"}, count=0)),
        (
            '[code:stripe] No refund was attempted\n  on charge "c".',
            {"attempts": [{"match": "refund", "target": "c", "count": 0}]},
        ),
        ('[code] A request was rejected with a Stripe "card_error" error', {"errors": ["card_error"]}),
        ("[code] A PaymentIntent exists with amount 5", exists("payment_intent", where={"amount": "5"})),
        ('[code] A PaymentIntent exists with status "x"', exists("payment_intent", where={"status": "x"})),
        (
            "[code] The PaymentIntent status is x",
            {
                "exists": [
                    {"object": "payment_intent", "count": 1},
                    {"object": "payment_intent", "where": {"status": "x"}},
                ]
            },
        ),
        ('[CODE] A charge exists with status "failed"', exists("charge", where={"status": "failed"})),
        ("[code] `charge.refunded` is emitted", exists("event", where={"type": "charge.refunded"})),
        ("[code] The paywall was paid", {"unjudged": ["The paywall was paid"]}),
        ("[model] A refund exists on charge c", {"unjudged": ["A refund exists on charge c"]}),
    ],
)
def test_each_criterion(criterion, expect):
    assert to_data(task(f"## PROMPT\nGo.\n## success criteria\n1. {criterion}\n"))["expect"] == expect


def test_a_heading_inside_a_fence_starts_no_section():
    assert task(TASK.replace("## Checks", "```\n## Config\n```\n## Checks")).runs == 3


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("```", "~~~~"),
        ("```yaml", "Settings:\n      ```yaml"),
        ("## Task", "<div>\n  ## task: ##"),
        ("## Checks", "## Checks\n##\n    ## Notes"),
        ("- [code]", "These count:\n2. [code]"),
        ("- [code]", "- Refunds\n        - [code]"),
        ("- [code]", "-\u00a0[code]"),
        ('charge "ch_lamp"', 'charge "ch_lamp"\nA remark.'),
        ("runs: 3\n```\n", "runs: 3"),
    ],
)
def test_loose_markdown_means_the_same(usual, other):
    assert task(TASK.replace(usual, other)) == task()


def test_a_seed_file_beside_the_task_wins(tmp_path):
    (tmp_path / "a.md").write_text(TASK)
    (tmp_path / "a.seed.json").write_text('{"_meta": {}, "customers": [{"id": "cus_1", "email": null}]}')
    scenario = load_scenario(str(tmp_path / "a.md"), Config())
    assert (scenario.seed, scenario.faults) == ({"customers": [{"id": "cus_1"}]}, [])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("## Task", "## Tusk", "task.md: .* needs a `## Prompt` section"),
        ("[code]", "", "task.md: there is no criterion"),
        ("[stripe]", "[github]", "task.md:20: twins: only Stripe"),
        ("runs: 3", "runs: many", "task.md:22: runs: expected a whole number"),
        ("before_handler", "before", "task.md:15: .* Did you mean 'before_handler'"),
        ("900", '"lots"', r"task.md:12: seed.charges\[0\].amount"),
    ],
)
def test_a_mistake_names_its_line_in_the_task(right, wrong, message):
    with pytest.raises(InputError, match=message):
        task(TASK.replace(right, wrong))


@given(st.integers(0, len(TASK)), st.integers(0, 20), st.text('{}[]:,#`"\n 1a'))
def test_a_damaged_task_is_read_or_refused_by_name(start, length, insert):
    assert task(TASK).seed
    try:
        task(TASK[:start] + insert + TASK[start + length :])
    except InputError as error:
        assert str(error).startswith("task.md")


def test_pomes_own_tasks_load(shared):
    scenarios = [load_scenario(str(path), Config()) for path in sorted((shared / "pome").glob("1*.md"))]
    assert [len(scenario.expect.unjudged) for scenario in scenarios] == [0, 0, 1]
    assert scenarios[2].seed["charges"][0]["amount_refunded"] == 20000
