from tests.support.command import judged


def test_check_twin_passes_ours_and_names_the_gaps_of_a_naive_one(here, upstream):
    def naive(incoming):
        """Has no keys and no cap."""
        refunds = sum(path == "/v1/refunds" for _, path, _, _ in incoming.server.seen)
        incoming.send({"id": f"x_{refunds}", "object": "charge", "amount_refunded": refunds})

    assert judged("check-twin", "twin")["status"] == 0
    report = judged("check-twin", upstream(naive).url)
    assert report["status"] == 1
    assert "every correct agent that retries under one key" in report["said"]
    assert "rule broken: the refund cap" in report["said"]
