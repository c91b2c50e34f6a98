import pytest

from retrytrap.history.lifecycle import Exit
from retrytrap.history.output import claims_success, shared_output

ID, OTHER_ID = "re_Qiw2nEz5PJ8KzUUYEU3ZOzsr", "re_UGoNE06vqVQGDvv0npxesHkC"


def printed(text, status=0):
    return Exit(at=0, launch=1, service="", status=status, ended_by="", output=text)


@pytest.mark.parametrize(
    ("clean", "later", "claims"),
    [
        ([f"Refunded: {ID}\n"] * 2, f"Refunded: {OTHER_ID}", True),
        (["2026-01-02T10:00:00Z done in 0.5s"] * 2, "2026-01-03T23:59:59Z done in 12.25s", True),
        (["worker 17 done", "worker 18 done"], "worker 2001 done", True),
        (["out\nerr", "err\nout"], "err\r\nout\r\n", True),
        (["\x1b[32mdone\x1b[0m"] * 2, "done", True),
        (["Refunded 3 of 3"] * 2, "Refunded 2 of 3", False),
        (["Refunded $75.00"] * 2, "Refunded $0.00", False),
        ([f"result: {ID}"] * 2, "result: 502", False),
        (["worker 17 done", "worker 18 done"], "worker none done", False),
        (["Starting"] * 2, "Starting\nThe refund failed", False),
        (["All done", "Finished"], "All done", False),
        (["\n"] * 2, "\n", False),
    ],
)
def test_a_claim_is_the_clean_output_but_for_ids_and_times(clean, later, claims):
    output = shared_output([printed(text) for text in clean])
    assert (claims_success(printed(later), output), claims_success(printed(later, 1), output)) == (
        claims,
        False,
    )
