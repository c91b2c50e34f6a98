import re

from retrytrap.model.faults import FAULTS
from tests.support.command import ROOT


def test_the_manual_lists_every_kind_with_its_default_timing_and_seconds():
    table = (ROOT / "docs" / "scenarios.md").read_text().partition("| `kind` |")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^\| (`.*?) \|.*\|(.*)\|$", table)
    defaults = {kind: default for names, default in rows for kind in re.findall(r"[\w-]+", names)}
    assert defaults.keys() == FAULTS.keys()
    for kind, behaviour in FAULTS.items():
        if len(behaviour.timings) > 1:
            assert behaviour.timings[0].removesuffix("-commit") in defaults[kind]
        if behaviour.seconds:
            assert f" {behaviour.seconds} s" in defaults[kind]


def test_each_trial_has_its_own_place_and_title_and_a_timing_that_its_fault_takes():
    specs = [(behaviour, spec) for behaviour in FAULTS.values() for spec in behaviour.trials]
    assert len({spec.rank for _, spec in specs}) == len({spec.title for _, spec in specs}) == len(specs)
    assert all(spec.when in (None, *behaviour.timings) for behaviour, spec in specs)
