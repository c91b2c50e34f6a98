"""We load little of mitmproxy, and change nothing for another user of it in the same process."""

import subprocess
import sys

PROGRAM = """
import sys
import retrytrap.net.proxy
assert "flask" not in sys.modules
from mitmproxy import addons
assert any(type(addon) is retrytrap.net.internals.Core for addon in addons.default_addons())
"""


def test_its_other_addons_load_only_when_somebody_asks_for_them():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
