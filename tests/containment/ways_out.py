"""The agents of this folder, and what a report says of them."""

import sys
from pathlib import Path

HERE = Path(__file__).parent
QUICK = ("--only", "rerun")


def ways(*names):
    return ["--", sys.executable, HERE / "ways.py", *names]


def titles(report, code):
    return [check["title"] for check in report["checks"] if check["code"] == code]
