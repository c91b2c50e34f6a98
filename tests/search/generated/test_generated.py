"""The model agrees with hand reasoning and with the real program, and `explore` agrees with the model."""

import random
import sys
import time
from types import SimpleNamespace

import pytest

from tests.search.generated.choices import Choices, draw, sample
from tests.search.generated.logic import job
from tests.search.generated.model import HOUR_TURNS, LOCAL_RACE, SLOW_WRITE, flaw
from tests.search.generated.runner import HERE, SUCCESS, explore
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
        Choices(workflow="saga", store="done-after", look="strict"),
        Choices(key="date", timeout=600, backoff=600),
        Choices(key="stored", store="lease", expiry=120, timeout=600),
        Choices(key="per-process", store="lease", look="strict"),
        Choices(store="sweeper", ending="outbox"),
        Choices(workflow="chain", store="done-before", ending="outbox"),  # it claims nothing
        Choices(look="recent", readback="again"),
        Choices(key="per-attempt", look="strict", lock="yes", backoff=600),  # a late write has landed by then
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
        (Choices(retry="rekey-503"), "503 after commit", "duplicate"),
        (Choices(retry="rekey-504", look="strict"), "504 before a late commit", "duplicate"),
        (Choices(retry="rekey-timeout", timeout=600), "timeout after commit", "duplicate"),
        (Choices(key="per-process", store="lease"), "after commit", "20 minutes later"),
        (Choices(store="sweeper-rekey", expiry=7200), "after commit", "3 hours later"),
        (
            Choices(key="per-process", store="lease", look="strict", expiry=120, timeout=600),
            SLOW_WRITE,
            "duplicate",
        ),
        (Choices(key="per-process", store="sweeper", look="strict"), LOCAL_RACE, "duplicate"),
        (Choices(key="5-minutes"), "run twice", "20 minutes later"),
        (Choices(key="hour"), "run twice", "3 hours later"),
        (Choices(key="hour", store="started", lock="yes"), HOUR_TURNS, "in the first run"),
        (Choices(key="per-process", look="recent", lock="yes"), "run twice", "20 minutes later"),
        (Choices(retry="rekey-500", look="recent", backoff=600), "500 after commit", "in the first run"),
        (Choices(readback="again-rekey"), "then a read fails", "duplicate"),
        (Choices(key="per-process", look="lenient", lock="yes"), "kill after commit", "in the restart"),
        (Choices(key="per-process", look="strict"), "two copies:", "duplicate"),
        (Choices(key="stored"), LOCAL_RACE, "duplicate"),
        (Choices(ending="swallow"), "before commit", "false claim"),
        (Choices(workflow="chain", store="done-before"), "before commit at payment", "false claim"),
        (Choices(workflow="saga", store="done-after"), "402 after commit at transfer", "excess"),
        (Choices(workflow="saga", retry="every-error"), "429 before commit at transfer, on every", "excess"),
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
    """Given the same random answers for three runs, both make the same calls at the same times and end alike."""
    code = compile((HERE / "program.py").read_text(), "program.py", "exec")
    monkeypatch.setenv("RETRYTRAP_DIRECT", "")
    answers = {
        "list": ["empty"] * 4 + ["found", "503"],
        "read": ["found", "503"],
        "write": ["ok"] * 5 + ["4xx"] * 3 + ["unknown", "timeout", "500", "503", "504"],
    }

    def calls_of(runs, choices, seed):
        dice, world, keys, calls = random.Random(seed), World(), [None], []

        def answer(kind, detail=None):
            keys.append(detail)
            # Of a key, all that matters is which others it equals.
            calls.append((kind, world.now, keys.index(detail) if kind == "write" else detail))
            return dice.choice(answers[kind])

        for ending in runs(choices, world, answer):
            calls.append(ending)
            world.wait(dice.choice([0, 120, 900, 7200, 86400]))
        return calls

    def modelled(choices, world, answer):
        for process in ("first", "second", "third"):
            steps, given = job(choices, process), None
            try:
                while step := steps.send(given):
                    given = answer(step[0], *step[2:]) if step[0] in answers else world.answer(step)
            except StopIteration as end:
                yield end.value

    def real(choices, world, answer):
        def send(method, collection, fields, key=None):
            if method == "POST":
                given = answer("write", key)
            else:
                given = answer("read") if "/" in collection else answer("list", fields.get("created[gte]", 0))
            if given not in ("ok", "found", "empty"):
                raise names["Failure"](given)
            tickets = [
                write[1] for writes in names["WRITES"].values() for write in writes if given == "found"
            ]
            return {"id": "id", "data": [{"id": "id", "metadata": {"ticket": each}} for each in tickets]}

        clock = SimpleNamespace(**vars(time) | {"time": lambda: world.now, "sleep": world.wait})
        monkeypatch.setenv("RETRYTRAP_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        # Runs share this process, so the lock would never be released.
        monkeypatch.setattr(sys, "argv", ["program.py", str(choices).replace("lock=yes", "lock=no")])
        for _ in range(3):
            exec(code, names := {"__name__": "program"})
            names |= {"send": send, "time": clock}
            status = names["main"]()
            yield "success" if capsys.readouterr().out == f"{SUCCESS}\n" else f"exit-{status}"

    for seed in range(300):
        choices = draw(random.Random(f"program {seed}"))
        assert calls_of(modelled, choices, seed) == calls_of(real, choices, seed), choices


@pytest.mark.slow
@pytest.mark.parametrize("index", range(1, 6))
def test_explore_finds_the_models_truth(index):
    result = explore(sample(6)[index])
    assert result.agrees, str(result)
