"""Whatever blocks a job is in when it is killed, it does nothing more."""

import contextlib
import textwrap

from hypothesis import given
from hypothesis import strategies as st

from retrytrap.pytest_plugin.kill import Killed, Killer

BLOCKS = [
    "try:\n{0}\nfinally:\n{1}",
    "try:\n{0}\nexcept BaseException:\n{1}",
    "try:\n{0}\nexcept Exception:\n{1}\n    raise",
    "with contextlib.suppress(BaseException):\n{0}\nif True:\n{1}",
    "with library_block():\n{0}\n{1}",
    "for _ in range(2):\n{0}\n{1}",
    "def inner():\n{0}\ninner()\nif True:\n{1}",
    "@contextlib.contextmanager\ndef block():\n  try:\n    yield\n  finally:\n{1}\nwith block():\n{0}",
    "def rows():\n  try:\n    yield\n  finally:\n{1}\nfor _ in rows():\n{0}",
]
programs = st.recursive(
    st.just("act()"),
    lambda inner: st.builds(
        lambda block, *parts: block.format(*(textwrap.indent(part, "    ") for part in parts)),
        st.sampled_from(BLOCKS),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(programs, st.integers(1, 4))
def test_a_killed_job_acts_no_more_and_leaves_every_librarys_block(program, killed_at):
    killer, acts, open_blocks = Killer(lambda frame: frame.f_code.co_filename == "app"), [], []

    def act():
        acts.append(killer.is_dead)
        if len(acts) == killed_at:
            killer.kill()
            raise Killed

    @contextlib.contextmanager
    def library_block():
        open_blocks.append(True)
        try:
            yield
        finally:
            open_blocks.pop()

    names = {"act": act, "contextlib": contextlib, "library_block": library_block}
    exec(compile(f"def job():\n{textwrap.indent(program, '    ')}", "app", "exec"), names)
    killer.begin_call()
    try:
        with contextlib.suppress(Killed):
            names["job"]()
    finally:
        killer.close()
    assert (any(acts), len(acts) <= killed_at, open_blocks) == (False, True, [])
