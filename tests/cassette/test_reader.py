import os

from retrytrap import read_recording
from tests.support.command import ROOT


def test_recordings_that_are_kept_hold_no_file_open():
    before = len(os.listdir("/dev/fd"))
    kept = [read_recording(ROOT / "cassettes" / "blind-retry.cassette") for _ in range(50)]
    assert {recording.exchanges[1].seq for recording in kept} == {2}
    assert len(os.listdir("/dev/fd")) < before + 50
