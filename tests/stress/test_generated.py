"""`explore` on programs that nobody wrote. tests/search/generated/model.py states the bound of their truth."""

from collections import Counter

import pytest

from tests.search.generated.choices import RARE, flawed_only_by, sample
from tests.search.generated.model import LOCAL_RACE
from tests.search.generated.runner import FAIL, INCONCLUSIVE, PASS, explore
from tests.stress.sizes import scaled

COUNT = scaled(0, 300)  # the quick slice is in tests/search/generated
TABLE = {
    "flawed": {FAIL: "convicted", INCONCLUSIVE: "inconclusive", PASS: "passed"},
    "sound": {PASS: "cleared", INCONCLUSIVE: "inconclusive", FAIL: "failed"},
}


@pytest.mark.skipif(not COUNT, reason="only with STRESS=full")
def test_the_full_sample_has_each_rare_flaw_alone():
    programs = sample(COUNT)
    assert [kind for kind in RARE if sum(flawed_only_by(kind, each) for each in programs) < 8] == []
    assert {each.state for each in programs if flawed_only_by(LOCAL_RACE, each)} == {"files", "sqlite"}


@pytest.mark.skipif(not COUNT, reason="only with STRESS=full")
def test_no_sound_program_fails_and_no_flawed_one_passes():
    counts, wrong = Counter(), []
    for index, choices in enumerate(sample(COUNT)):
        result = explore(choices)
        print(index, result, flush=True)
        counts["flawed" if result.witness else "sound", result.status] += 1
        if not (result.agrees or result.status == INCONCLUSIVE):
            wrong.append(f"{index} {result}")
    for truth, columns in TABLE.items():
        print(f"{truth}:", " / ".join(f"{counts[truth, status]} {name}" for status, name in columns.items()))
    assert not wrong, "\n".join(wrong)
