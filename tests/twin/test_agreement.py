"""The twin against recordings of real Stripe. Run with -s for the figures."""

import asyncio
import csv
import re
import time
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from retrytrap import read_recording
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Response
from retrytrap.tools.twin_agreement import compare_exchanges
from retrytrap.twin import Twin
from tests.support.command import ROOT, judged
from tests.support.recordings import get, ok, recording

CORE = re.compile(
    r"/v1/(payment_methods|tokens|customers|payment_intents|setup_intents|charges|refunds|balance|balance_transactions|events)\b"
)


class Figures(NamedTuple):
    recordings: int
    agreed: int
    exchanges: int

    @property
    def share(self):
        return f"{self.agreed / self.exchanges:.1%}"


# The recordings are not in every checkout, so the manual is held to these even where they cannot be measured.
FIGURES = {"core": Figures(37, 207, 210), "all": Figures(53, 305, 317)}
WHOLE = "329 of 345 successful answers are whole (95.4%)"


async def compared(path):
    twin = Twin(clock=time.time)

    async def send(request):
        try:
            return twin.handle(
                replace(request, headers=[("Authorization", "Bearer sk_test_1"), *request.headers])
            )
        except Unsupported:
            return Response(status=501)

    return [found async for found in compare_exchanges(read_recording(path), send)]


@pytest.fixture(scope="module")
def groups(shared):
    """For each row of the manual's table, the comparisons of each of its recordings."""
    with (shared / "recordings" / "MANIFEST.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["self_contained"] == "yes"]
    recent = [
        row["file"]
        for row in rows
        if row["stripe_version"] >= "2019" and not row["file"].startswith("converted")
    ]
    recordings = [asyncio.run(compared(shared / "recordings" / name)) for name in recent]
    core = [each for each in recordings if all(CORE.match(found.exchange.request.path) for found in each)]
    return {"core": core, "all": recordings}


@pytest.mark.parametrize("name", FIGURES)
def test_the_twin_agrees_as_often_as_documented(groups, name):
    """A better figure fails too, so that the manual is brought up to date."""
    comparisons = [found for each in groups[name] for found in each]
    differences = [found.difference for found in comparisons if found.difference]
    measured = Figures(len(groups[name]), len(comparisons) - len(differences), len(comparisons))
    print(f"{name}: {measured.agreed} of {measured.exchanges} agree, in {measured.recordings} recordings")
    assert measured == FIGURES[name], differences


@pytest.mark.slow
def test_as_many_answers_are_whole_as_documented(shared):
    assert WHOLE in judged("check-twin", "twin", shared / "recordings")["headline"]


def test_an_answer_lacks_what_is_missing_or_is_no_list_or_hash():
    real = {"a": None, "b": {"c": [{"d": 1}], "e": {}}, "f": [], "g": "text"}

    async def send(request):
        return ok({"b": {"c": [{}], "e": None}, "f": {}, "g": None, "extra": 1}).answer

    async def lacking():
        return [
            found.lacking
            async for found in compare_exchanges(recording((get("/v1/balance"), ok(real))), send)
        ]

    assert asyncio.run(lacking()) == [["a", "b.c[].d", "b.e", "f"]]


def test_the_manual_states_these_figures():
    table = re.findall(
        r"(?m)^\| \D*(\d+)\D* \| (\d+) of (\d+) \| ([\d.]+%) \|$", (ROOT / "docs" / "twin.md").read_text()
    )
    assert WHOLE in " ".join((ROOT / "docs" / "twin.md").read_text().split())
    assert table == [(*map(str, figures), figures.share) for figures in FIGURES.values()]


@pytest.mark.parametrize("page", ["README.md", "docs/twin.md"])
def test_no_other_share_is_claimed(page):
    paragraphs = re.split(r"\n\n|\n- ", (ROOT / page).read_text())
    claimed = re.findall(r"[\d.]+%", " ".join(text for text in paragraphs if re.search(r"\bagree", text)))
    assert claimed == [figures.share for figures in FIGURES.values()]
