"""We load little of mitmproxy, and change nothing for another user of it in the same process."""

import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st
from mitmproxy import http
from mitmproxy.coretypes import multidict

from retrytrap.net import internals

PROGRAM = """
import sys
import retrytrap.net.proxy
assert "flask" not in sys.modules
from mitmproxy import addons
assert any(type(addon) is retrytrap.net.internals.Core for addon in addons.default_addons())
"""


def test_its_other_addons_load_only_when_somebody_asks_for_them():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


names = st.sampled_from([b"Host", b"HOST", b"cookie", b"X-\xff"])


@given(st.lists(st.tuples(names, st.binary(max_size=4)), max_size=5), names)
def test_our_look_up_of_a_header_gives_what_its_own_does(fields, name):
    headers = http.Headers(fields)
    theirs = [value.decode(errors="surrogateescape") for value in multidict.MultiDict.get_all(headers, name)]
    for spelling in (name, name.decode(errors="surrogateescape")):
        assert internals._header_values(headers, spelling) == theirs
