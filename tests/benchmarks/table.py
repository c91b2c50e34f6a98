"""Measures in turns, and prints the rows of the table."""

import sys
from pathlib import Path
from statistics import median

RETRYTRAP, MITMDUMP = (Path(sys.executable).with_name(name) for name in ("retrytrap", "mitmdump"))
UPSTREAM = [sys.executable, "-m", "tests.benchmarks.upstream"]
ROUNDS = 7


def row(work, ours, theirs, unit, peer, at_most=None):
    ratio, verdict = ours / theirs, ""
    if at_most is not None:
        verdict = f"at most {at_most:.3g}: {'met' if ratio <= at_most else 'MISSED'}"
    print(
        f"| {work} | {ours:,.4g} {unit} | {peer}: {theirs:,.4g} {unit} | {ratio:.3f} | {verdict} |",
        flush=True,
    )


def in_turns(*measures, rounds=ROUNDS):
    """The median of each, after a round to warm up. A measure may give a named tuple of figures."""
    results = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [_median(column) for column in zip(*results[1:], strict=True)]


def _median(figures):
    if isinstance(figures[0], tuple):
        return figures[0]._make(map(median, zip(*figures, strict=True)))
    return median(figures)
