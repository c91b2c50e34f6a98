from collections.abc import Sequence

import pytest

from retrytrap.model.recording import Exchange
from retrytrap.providers import Providers
from retrytrap.replay import Replayer, ReplaySettings
from tests.support.recordings import get, listed, made, ok, post, recording, refund, replayer_of, why

STEPS = [
    (get("/v1/charges/ch_test_200"), ok({})),
    (refund("A", "charge=ch_9&amount=1&reason=fraudulent"), ok(made("re_1"))),
    (refund("B"), ok(made("re_2"))),
]


def test_a_miss_is_not_sent_and_asks_not_to_be_retried():
    outcome = replayer_of().play(refund()).outcome
    assert (outcome.sent, outcome.answer, outcome.seen.status) == (False, None, 400)
    assert outcome.seen.header("stripe-should-retry") == outcome.seen.header("x-should-retry") == "false"


def test_a_miss_names_the_nearest_request_and_the_difference():
    text = why(replayer_of(*STEPS), refund("X", "charge=ch_test_200&amount=7000&metadata[a]=%1B[2J"))
    assert text.endswith(
        r"#3 POST /v1/refunds, but amount was 7500 and is now 7000; metadata[a] was absent and is now \x1b[2J."
    )


def test_an_unknown_path_names_the_nearest_one():
    assert "#1 GET /v1/charges/ch_test_200" in why(replayer_of(*STEPS), get("/v1/charges/ch_test_201"))


def test_a_long_value_is_shown_where_it_differs():
    old, new = (
        post("/ask", {"q": f"{'a' * 500} {word} {'z' * 500}"}, host="x.test") for word in ("cat", "dog")
    )
    text = why(replayer_of((old, ok({}))), new)
    assert "cat" in text and "dog" in text and len(text) < 300


class Counted(Sequence):
    """Exchanges made on demand, as a cassette's are read."""

    def __init__(self, size, step):
        self.size, self.step, self.reads = size, step, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        request, outcome = self.step(range(self.size)[index])
        self.reads += 1
        return Exchange(seq=index + 1, started=index + 1, request=request, outcome=outcome)


@pytest.mark.parametrize(
    "step",
    [
        lambda n: (refund(f"key{n}"), ok(made(f"re_{n}"))),
        lambda n: (refund(f"key{n}", f"amount={n}"), ok(made(f"re_{n}"))),
        lambda n: (get("/v1/refunds"), ok(listed())),
        lambda n: (get("/v1/refunds"), ok(listed())) if n % 2 else (refund(), ok(made(f"re_{n}"))),
    ],
    ids=["equal writes", "distinct writes", "equal reads", "mixed"],
)
def test_neither_a_lookup_nor_a_miss_reads_more_of_a_longer_recording(step):
    def reads(size):
        source = recording()
        source.exchanges = Counted(size, step)
        played = Replayer(source, Providers(), ReplaySettings())
        assert not any(played.play(step(n)[0]).outcome.problem for n in range(50))
        in_order = source.exchanges.reads
        # The first miss indexes the rest, once.
        for _ in range(2):
            source.exchanges.reads = 0
            assert played.play(refund("new", "amount=unheard")).outcome.problem
        assert not any(played.play(step(n)[0]).outcome.problem for n in range(50, 60))
        assert len(played.unused()) == size - 60
        return in_order, source.exchanges.reads

    assert reads(3000) == reads(100)
