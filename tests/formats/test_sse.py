from hypothesis import given
from hypothesis import strategies as st

from retrytrap.formats.sse import events_in

lines = st.text("ab :{é", max_size=6).map(str.encode)
events = st.lists(
    st.tuples(st.sampled_from([b"", b"endpoint"]), st.lists(lines, min_size=1, max_size=3)), max_size=4
)
endings = st.sampled_from([b"\n", b"\r\n", b"\r"])


def stream(events, end):
    written = b""
    for name, data in events:
        written += b": a comment" + end + (b"event: " + name + end if name else b"")
        written += (b"id: 7" + end).join(b"data: " + line + end for line in data) + end
    return written


def read(body):
    return [(event.name, event.data) for event in events_in(body)]


@given(events, endings, st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_events_read_back_and_know_where_they_stand(events, end, mark):
    body = mark + stream(events, end)
    assert read(body) == [(name, b"\n".join(data)) for name, data in events]
    assert all(body.startswith(event.source, event.start) for event in events_in(body))


@given(events, endings)
def test_new_data_leaves_the_other_lines(events, end):
    for event in events_in(stream(events, end)):
        changed = event.with_data(b"new")
        assert read(changed) == [(event.name, b"new")]
        assert changed.count(b"id: 7" + end) == event.source.count(b"id: 7")


def test_an_unfinished_event_is_read_as_far_as_it_goes():
    assert read(b"data:1\n\n\ndata: {") == [(b"", b"1"), (b"", b"{")]
