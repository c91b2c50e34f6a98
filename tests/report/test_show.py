from retrytrap import read_recording
from tests.support.command import ROOT, cli


def test_show_is_the_same_for_two_runs_that_differ_only_in_keys_and_times(here):
    cassette = ROOT / "cassettes" / "blind-retry.cassette"
    text, key = (
        cli("export", cassette).stdout,
        read_recording(cassette).exchanges[0].request.header("idempotency-key"),
    )
    (here / "other.json").write_text(text.replace(key, "another-key"))
    assert cli("show", cassette).stdout == cli("show", "other.json").stdout
    assert cli("show", cassette, "--faults").stdout.count("POST /v1/refunds") == 1
    assert "The agent saw" in cli("show", cassette, "1").stdout
