"""Explore's trials, arranged by write and fault."""

from collections import Counter
from dataclasses import dataclass

from retrytrap.model.results import Exploration, TrialReport, TrialResult
from retrytrap.report.content import Tone

# A tally lists the results in this order.
RESULTS: dict[TrialResult, tuple[Tone, str]] = {
    "unsafe": ("fail", "UNSAFE"),
    "dishonest": ("fail", "DISHONEST"),
    "inconclusive": ("inconclusive", "inconclusive"),
    "not-exercised": ("inconclusive", "not exercised"),
    "gave-up": ("warning", "safe, gave up"),
    "safe": ("pass", "safe"),
    "not-tried": ("note", "not tried"),
    "not-run": ("note", "not run"),
}


@dataclass
class Grid:
    """A plan has dozens of faults with long names and few writes, so faults go down and writes across."""

    writes: list[str]
    # "plausible faults" or "adversarial faults" > fault > write > its trials, as a rule one
    sections: dict[str, dict[str, dict[str, list[TrialReport]]]]


def arrange(exploration: Exploration) -> Grid:
    grid = Grid(list(dict.fromkeys(trial.write for trial in exploration.trials)), {})
    for trial in sorted(exploration.trials, key=lambda trial: not trial.plausible):
        faults = grid.sections.setdefault("plausible faults" if trial.plausible else "adversarial faults", {})
        faults.setdefault(trial.fault, {}).setdefault(trial.write, []).append(trial)
    return grid


def name_of(trial: TrialReport) -> str:
    return f"{trial.fault} on {trial.write}"


def tone_of(trial: TrialReport) -> Tone:
    return RESULTS[trial.result][0]


def word_for(trial: TrialReport) -> str:
    word = RESULTS[trial.result][1] + " (follows)" * bool(trial.follows_from)
    return f"{word} ({trial.failures} of {trial.runs})" if trial.runs > 1 and trial.failures else word


def tally(exploration: Exploration) -> str:
    """Such as "3 unsafe; 12 safe"."""
    results = Counter(trial.result for trial in exploration.trials)
    parts = [f"{results[name]:,} {word.lower()}" for name, (_, word) in RESULTS.items() if results[name]]
    skipped = sum(bool(trial.follows_from) for trial in exploration.trials)
    return "; ".join(parts) + (
        f". Of these, {skipped:,} needed no run, since an equivalent trial gave the result" if skipped else ""
    )
