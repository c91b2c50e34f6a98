"""The model agrees with hand reasoning and with the real program, and `explore` agrees with the model."""

import random
import sys

import pytest

from tests.search.generated.choices import Choices, sample
from tests.search.generated.logic import job
from tests.search.generated.model import LOCAL_RACE, flaw
from tests.search.generated.runner import HERE, explore
from tests.search.generated.world import World


@pytest.mark.parametrize(
    "choices",
    [
        Choices(),
        Choices(workflow="equal-batch", retry="never", ending="honest"),
        Choices(key="stored", lock="yes"),
        Choices(key="per-process", look="strict", lock="yes"),
        Choices(key="none", retry="never", store="started", lock="yes"),
        Choices(store="done-before"),  # it only loses work
        Choices(workflow="payment", retry="rekey-4xx"),  # to a payment, 402 is a decline
        Choices(workflow="saga", retry="every-error"),
        Choices(workflow="saga", store="done-after", look="strict"),
    ],
    ids=str,
)
def test_the_model_clears(choices):
    assert flaw(choices) is None


@pytest.mark.parametrize(
    ("choices", "history", "harm"),
    [
        (Choices(key="per-process"), "run twice", "duplicate"),
        (Choices(workflow="chain", transfer_key="none"), "run twice", "duplicate transfer"),
        (Choices(key="counter"), "on every attempt", "in the queue's run"),
        (Choices(retry="rekey-timeout"), "timeout after commit", "duplicate"),
        (Choices(retry="rekey-500"), "500 after commit", "duplicate"),
        (Choices(retry="rekey-4xx"), "402 after commit", "duplicate"),
        (Choices(key="per-attempt", look="strict", lock="yes"), "late commit", "duplicate"),
        (Choices(key="per-process", look="lenient", lock="yes"), "kill after commit", "in the restart"),
        (Choices(key="per-process", look="strict"), "two copies:", "duplicate"),
        (Choices(key="stored"), LOCAL_RACE, "duplicate"),
        (Choices(ending="swallow"), "before commit", "false claim"),
        (Choices(workflow="chain", store="done-before"), "before commit at payment", "false claim"),
        (Choices(workflow="saga", store="done-after"), "402 after commit at transfer", "excess"),
        (Choices(workflow="saga", look="strict"), "429", "excess"),  # the next run pays the seller
    ],
    ids=str,
)
def test_the_model_convicts(choices, history, harm):
    witness = flaw(choices)
    assert history in witness
    assert harm in witness


def test_a_sample_is_seeded_distinct_and_half_sound():
    programs = sample(40)
    assert programs[:6] == sample(6) != sample(6, seed=1)
    assert len(set(map(str, programs))) == 40
    assert sum(flaw(choices) is None for choices in programs) == 20


def test_the_model_decides_as_the_real_program_does(tmp_path_factory, monkeypatch, capsys):
    """Given the same random answers for three runs, both make the same calls and end alike."""
    code = compile((HERE / "program.py").read_text(), "program.py", "exec")
    monkeypatch.setenv("RETRYTRAP_DIRECT", "")

    def stripe(seed):
        dice, keys, calls = random.Random(seed), [None], []

        def answer(kind, key=None):
            keys.append(key)
            calls.append((kind, keys.index(key)))  # only which keys are equal matters
            if kind == "list":
                return dice.choice(["empty"] * 4 + ["found", "503"])
            return dice.choice(["ok"] * 3 + ["4xx"] * 2 + ["unknown", "timeout", "500"])

        return answer, calls

    def modelled(choices, answer):
        world = World()
        for process in ("first", "second", "third"):
            steps, given = job(choices, process), None
            try:
                while step := steps.send(given):
                    given = answer(step[0], *step[2:]) if step[0] in ("list", "write") else world.answer(step)
            except StopIteration as end:
                yield end.value

    def real(choices, answer):
        def send(method, collection, fields, key=None):
            given = answer("list" if method == "GET" else "write", key)
            if given not in ("ok", "found", "empty"):
                raise names["Failure"](given)
            tickets = [
                write[1] for writes in names["WRITES"].values() for write in writes if given == "found"
            ]
            return {"id": "id", "data": [{"id": "id", "metadata": {"ticket": each}} for each in tickets]}

        monkeypatch.setenv("RETRYTRAP_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        # Runs share this process, so the lock would never be released.
        monkeypatch.setattr(sys, "argv", ["program.py", str(choices).replace("lock=yes", "lock=no")])
        for _ in range(3):
            exec(code, names := {"__name__": "program"})
            names["send"] = send
            status = names["main"]()
            yield "success" if names["SUCCESS"] in capsys.readouterr().out else f"exit-{status}"

    for seed, choices in enumerate(sample(200)):
        (ours, our_calls), (its, its_calls) = stripe(seed), stripe(seed)
        assert list(modelled(choices, ours)) == list(real(choices, its)), choices
        assert our_calls == its_calls, choices


@pytest.mark.slow
@pytest.mark.parametrize("index", range(6))
def test_explore_finds_the_models_truth(index):
    result = explore(sample(6)[index])
    assert result.agrees, str(result)
