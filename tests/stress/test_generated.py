"""`explore` on programs that nobody wrote. tests/explore/generated/model.py states the bound of their truth."""

from collections import Counter

import pytest

from tests.explore.generated.choices import sample
from tests.explore.generated.runner import FAIL, INCONCLUSIVE, PASS, explore
from tests.stress.sizes import scaled

COUNT = scaled(0, 200)  # the quick slice is in tests/explore/generated
TABLE = {
    "flawed": {FAIL: "convicted", INCONCLUSIVE: "inconclusive", PASS: "passed"},
    "sound": {PASS: "cleared", INCONCLUSIVE: "inconclusive", FAIL: "failed"},
}


@pytest.mark.skipif(not COUNT, reason="only with STRESS=full")
def test_no_flawed_program_passes_and_no_sound_one_fails():
    counts, wrong = Counter(), []
    for index, choices in enumerate(sample(COUNT)):
        result = explore(choices)
        print(index, result, flush=True)
        counts["flawed" if result.witness else "sound", result.status] += 1
        if not result.agrees and result.status != INCONCLUSIVE:
            wrong.append(f"{index} {result}")
    for truth, columns in TABLE.items():
        print(f"{truth}:", " / ".join(f"{counts[truth, status]} {name}" for status, name in columns.items()))
    assert not wrong, "\n".join(wrong)
