"""`make stress` runs these tests at full size. Every other run gets a quick slice."""

import os


def scaled(quick, full):
    return full if os.environ.get("STRESS") == "full" else quick
