import io
import json

from hypothesis import given
from hypothesis import strategies as st

from retrytrap import audit_files, read_recording
from retrytrap.cassette.har_export import write_har
from retrytrap.cassette.text_form import write_text
from retrytrap.model.http import Response
from tests.support.command import ROOT
from tests.support.recordings import ok, post, recording


def test_an_exported_har_keeps_both_answers_and_counts_once(tmp_path):
    cassette = ROOT / "cassettes" / "blind-retry.cassette"
    write_har(read_recording(cassette), out := io.StringIO())
    assert [entry["response"]["status"] for entry in json.loads(out.getvalue())["log"]["entries"]] == [
        402,
        200,
    ]
    (har_file := tmp_path / "x.har").write_text(out.getvalue())
    assert [finding.excess.amount for finding in audit_files(har_file).findings] == [7500]
    assert audit_files(cassette, har_file).exchanges == 2


bodies = (
    st.binary(max_size=20)
    | st.text('a&=\n\r é{[]}"1', max_size=20).map(str.encode)
    | st.sampled_from([b'{"a":1.0}', b'{"a": "\\u00e9"}', b"[1e400]", b'{\n  "a": []\n}'])
)


@given(bodies, bodies, st.text("a: ", max_size=4))
def test_the_text_form_is_lossless(tmp_path_factory, sent, answered, value):
    outcome = ok({})
    outcome.answer = Response(
        status=200, body=answered, headers=[("X-A", value)], chunks=[(0.25, len(answered))]
    )
    original = recording((post("/x", sent, kind="application/octet-stream"), outcome), sealed=False)
    with (path := tmp_path_factory.mktemp("text") / "x.json").open("w") as out:
        write_text(original, out)
    copy = read_recording(path)
    assert (copy.exchanges, copy.header, copy.sealed) == (original.exchanges, original.header, False)
