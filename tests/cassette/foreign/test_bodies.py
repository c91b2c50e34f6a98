"""A body that was there is read, or else it is named and the audit does not pass."""

import base64
import gzip
import hashlib
import json
import os
import struct
import tracemalloc
import zipfile

import brotli
import pytest
from mitmproxy import http
from mitmproxy import io as mitmproxy_io
from mitmproxy.test import tflow

from retrytrap import InputError, audit_files, read_recording
from retrytrap.cassette.har_export import write_har
from retrytrap.cassette.text_form import write_text
from retrytrap.model.http import MAX_BODY, Omitted
from retrytrap.providers import Providers
from retrytrap.replay import Replayer
from retrytrap.replay.matching import ReplaySettings
from tests.support.command import cli
from tests.support.recordings import FORM, REFUND, made, ok, post, recording

URL = "https://api.stripe.com/v1/refunds"
JSON = "application/json"
BODY = json.dumps(made("re_1")).encode()
PACKED = gzip.compress(BODY)
GZIP = {"Content-Encoding": "gzip"}
KEYED = {"Content-Type": FORM, "Idempotency-Key": "ticket-1042"}


def b64(data):
    return base64.b64encode(data).decode()


def pairs(headers):
    return [{"name": name, "value": value} for name, value in headers.items()]


def entry(content, headers=None, *, method="POST", posted=None, asked=None, **answer):
    request = {"method": method, "url": URL, "headers": pairs(KEYED)}
    if method == "POST":
        request["postData"] = {"text": REFUND} if posted is None else posted
    response = {"status": 200, "headers": pairs(headers or {}), "content": {"mimeType": JSON} | content}
    return {"request": request | (asked or {}), "response": response | answer}


def har_of(*entries):
    return json.dumps({"log": {"entries": entries}})


def interaction(answer, headers=None, asked=None):
    request = {"method": "POST", "uri": URL, "headers": KEYED} | (asked or {"body": REFUND})
    headers = {"Content-Type": JSON} | (headers or {})
    return {"request": request, "response": {"status": {"code": 200}, "headers": headers} | answer}


@pytest.fixture
def save(tmp_path):
    def saved(*entries):
        (path := tmp_path / "recordings" / "recording.json").parent.mkdir(exist_ok=True)
        is_har = "url" in entries[0]["request"]
        path.write_text(har_of(*entries) if is_har else json.dumps({"interactions": entries}))
        return path

    return saved


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def answer_in(path):
    return read_recording(path).exchanges[0].outcome.answer


def played(path):
    recording = read_recording(path)
    return Replayer(recording, Providers(), ReplaySettings()).play(recording.exchanges[0].request).outcome


def assert_named(path, cause, part="answer"):
    report = audit_files(path)
    [check] = report.checks
    assert (report.exit_status, check.level, check.code) == (3, "inconclusive", "unread-body")
    assert check.title.startswith(f"{path}: #1 POST api.stripe.com/v1/refunds: the {part}'s body ")
    assert cause in check.title and check.advice
    assert part == "request" or played(path).problem.kind == "miss"


def marked(text):
    return {"text": text, "encoding": "base64"}


READ = {
    "decoded text marked base64": (entry(marked(BODY.decode()), GZIP), BODY),
    "decoded text that passes for base64": (entry(marked('{"id": "t1"}')), b'{"id": "t1"}'),
    "a decoded scalar": (entry(marked("true"), GZIP), b"true"),
    "a decoded list of words": (entry(marked('["card","sepa"]'), GZIP), b'["card","sepa"]'),
    "a list of digits, like hex": (entry({"text": '["12","34"]'}, GZIP), b'["12","34"]'),
    "decoded prose": (entry(marked("Forbidden") | {"mimeType": "text/plain"}), b"Forbidden"),
    "a gateway's words": (entry(marked("Bad Gateway")), b"Bad Gateway"),
    "chunks": (entry(marked(json.dumps([b64(PACKED[:7]), b64(PACKED[7:])], indent=1)), GZIP), BODY),
    "chunks in hex": (entry({"text": json.dumps([PACKED.hex()]), "_isBinary": True}, GZIP), BODY),
    "brotli chunks": (
        entry(marked(json.dumps([b64(brotli.compress(BODY))])), {"Content-Encoding": "br"}),
        BODY,
    ),
    "unmarked base64": (entry({"text": b64(PACKED)}, GZIP), BODY),
    "binary, stored plain": (
        entry(marked("AAH/") | {"mimeType": "application/pdf", "size": 3}, GZIP),
        b"\0\1\xff",
    ),
    "parsed": (interaction({"parsed_body": {"id": "é"}}, GZIP), '{"id":"é"}'.encode()),
    "a parsed list": (interaction({"parsed_body": [1, None]}), b"[1,null]"),
    "parsed and empty": (interaction({"parsed_body": {}}), b"{}"),
    "parsed text": (interaction({"parsed_body": "ok"}), b'"ok"'),
    "a parsed zero": (interaction({"parsed_body": 0}), b"0"),
    "a parsed false": (interaction({"parsed_body": False}), b"false"),
    "a wrapper with more keys": (interaction({"body": {"string": BODY.decode(), "pretty": {}}}), BODY),
}


@pytest.mark.parametrize("name", READ)
def test_an_answer_is_read(save, name):
    given, body = READ[name]
    path = save(given)
    assert (answer_in(path).body, played(path).seen.body, audit_files(path).checks) == (body, body, [])


@pytest.mark.parametrize(
    ("parsed", "kind", "body"),
    [
        ({"charge": "ch_1", "metadata": {"a": 1}}, FORM, b"charge=ch_1&metadata[a]=1"),
        ({"charge": ["ch_1"], "amount": ["75"]}, FORM, b"charge=ch_1&amount=75"),
        ("charge=ch_1", FORM, b"charge=ch_1"),
        ({"charge": "ch_1"}, JSON, b'{"charge":"ch_1"}'),
    ],
)
def test_a_parsed_request_is_spelled_by_its_type(save, parsed, kind, body):
    path = save(interaction({"body": "{}"}, asked={"parsed_body": parsed, "headers": {"content-type": kind}}))
    assert read_recording(path).exchanges[0].request.body == body


def test_a_date_in_a_parsed_body_stays_as_written(tmp_path):
    (path := tmp_path / "x.yaml").write_text(
        f"interactions:\n- request: {{method: GET, uri: '{URL}'}}\n  response:\n    status: {{code: 200}}\n"
        "    parsed_body:\n      day: 2024-06-20\n      at: 2024-06-20T10:00:00Z\n"
    )
    assert answer_in(path).json() == {"day": "2024-06-20", "at": "2024-06-20T10:00:00Z"}


def test_parsed_answers_convict(save):
    path = save(*(interaction({"parsed_body": made(id)}) for id in ("re_1", "re_2")))
    assert [(found.kind, found.excess.amount) for found in audit_files(path).findings] == [
        ("duplicate", 7500)
    ]


LOST = {
    "size": (entry({"size": 120}), "left out"),
    "size, and empty text": (entry({"size": 120, "text": ""}), "left out"),
    "bodySize": (entry({"size": 0}, bodySize=120), "left out"),
    "Content-Length": (entry({"size": 0}, {"Content-Length": "120"}), "left out"),
    "only a type": (entry({"size": -1}, bodySize=-1), "left out"),
    "a missing file": (entry({"_file": "gone.json"}), "'gone.json', which is missing"),
    "an impossible name": (entry({"_file": "a\0b"}), "which is missing"),
    "half of the text": (entry({"size": len(BODY), "text": BODY[:20].decode()}), "cut short"),
    "damaged base64": (entry(marked(b64(BODY).replace("I", "!"))), "cannot be decoded"),
    "damaged gzip": (entry(marked(b64(PACKED[:10] + b"\xff" * 40)), GZIP), "cannot be decoded"),
    "half a gzip": (entry(marked(b64(PACKED[:-30])), GZIP), "cut short"),
    "only the head of a gzip": (entry(marked(b64(PACKED[:10])), GZIP), "cut short"),
    "half a list of chunks": (entry(marked(f'["{b64(PACKED)}'), GZIP), "cannot be decoded"),
    "an unknown coding": (entry(marked("AAH/"), {"Content-Encoding": "lz9"}), "cannot be decoded"),
    "an unknown key": (interaction({"json_body": made("re_1")}), "'json_body'"),
    "an unknown wrapper": (interaction({"body": {"encoding": "UTF-8", "gzip_string": "x"}}), "'gzip_string'"),
    "a key beside an empty one": (interaction({"body": {"string": "", "file": "x"}}), "'file'"),
    "no key at all": (interaction({}), "left out"),
    "an emptied body": (interaction({"body": {"string": ""}}, {"Content-Length": "120"}), "left out"),
    "go's length": (interaction({"body": "", "content_length": 120}), "left out"),
    "a damaged base64_string": (interaction({"body": {"base64_string": "e30*!"}}), "cannot be decoded"),
}


@pytest.mark.parametrize("name", LOST)
def test_a_lost_answer_is_named_and_not_replayed(save, name):
    given, cause = LOST[name]
    assert_named(save(given), cause)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (entry({"text": "{}"}, posted={}, asked={"bodySize": 23}), "left out"),
        (entry({"text": "{}"}, posted={"mimeType": JSON, "text": ""}, asked={"bodySize": -1}), "left out"),
        (entry({"text": "{}"}, posted={"_file": "gone"}), "missing"),
        (entry({"text": "{}"}, posted=marked("AAH/"), asked={"headers": pairs(GZIP)}), "cannot be decoded"),
        (interaction({"body": "{}"}, asked={"payload": {"charge": "ch_1"}}), "'payload'"),
        (interaction({"body": "{}"}, asked={"headers": {"Content-Length": "23"}}), "left out"),
    ],
)
def test_a_lost_request_is_named(save, given, cause):
    assert_named(save(given), cause, "request")


@pytest.mark.parametrize("part", ["request", "answer"])
def test_a_body_that_mitmproxy_streamed_is_named(tmp_path, part):
    flow = tflow.tflow(req=http.Request.make("POST", URL, REFUND), resp=http.Response.make(200, BODY))
    (flow.request if part == "request" else flow.response).raw_content = None
    with (path := tmp_path / "x.mitm").open("wb") as file:
        mitmproxy_io.FlowWriter(file).add(flow)
    assert_named(path, "streamed", part)


@pytest.mark.parametrize(
    "given",
    [
        entry({"size": 120}, {"Content-Length": "120"}, method="HEAD"),
        *(entry({"size": 120}, method="GET", status=status) for status in (101, 204, 302, 304)),
        entry({"size": 0, "text": ""}, bodySize=300),
        entry({"size": 0}, {"Transfer-Encoding": "chunked"}, bodySize=5),
        entry({"size": -1}, {"Content-Length": "0"}),
        entry({"size": 0}, GZIP | {"Content-Length": "20"}),
        entry(marked(b64(gzip.compress(b""))), GZIP),
        interaction({"body": {"string": ""}, "http_version": "1.1", "adapter_metadata": {"a": 1}}),
        interaction({"parsed_body": None}),
    ],
)
def test_an_answer_with_no_body_to_lose_passes_and_is_replayed(save, given):
    path = save(given)
    assert (audit_files(path).checks, played(path).problem, played(path).seen.body) == ([], None, b"")


@pytest.mark.parametrize("kind", ["image/png", "text/javascript", "font/woff2", "text/css", "text/html"])
def test_a_part_of_a_page_that_was_left_out_passes_but_is_not_replayed(save, kind):
    path = save(entry({"mimeType": kind, "size": 120}, method="GET"))
    report = audit_files(path)
    assert (report.result, [check.level for check in report.checks]) == ("pass", ["note"])
    assert played(path).problem.kind == "miss"


def test_lost_bodies_hide_no_duplicate_and_do_not_flood_the_report(save):
    twice = [entry({"text": json.dumps(made(id))}) for id in ("re_1", "re_2")]
    report = audit_files(save(*twice, *[entry(marked("*"), method="GET")] * 40))
    assert (report.exit_status, len(report.checks)) == (1, 11)
    assert report.checks[-1].title.endswith("#21, #22 and 20 more")


@pytest.mark.parametrize("form", ["text", "har"])
@pytest.mark.parametrize("part", ["request", "answer"])
def test_a_loss_survives_export(save, tmp_path, form, part):
    lost = {"_file": "gone.json"}
    path = save(entry(lost) if part == "answer" else entry({"text": "{}"}, posted=lost))
    cli("export", path, "--format", form, "-o", copy := tmp_path / "copy")
    assert_named(copy, "'gone.json', which is missing", part)
    assert "[the body is in the file 'gone.json', which is missing]" in cli("show", copy, 1).stdout


@pytest.mark.parametrize("write", [write_text, write_har])
def test_an_answer_that_we_did_not_store_is_no_loss_but_is_never_replayed(tmp_path, write):
    outcome = ok({})
    outcome.answer.body, outcome.answer.omitted = b"", Omitted(MAX_BODY + 1, "ab")
    with (path := tmp_path / "copy").open("w") as out:
        write(recording((post("/v1/refunds", REFUND), outcome)), out)
    assert (audit_files(path).checks, played(path).problem.kind) == ([], "miss")


def test_a_secret_in_a_name_or_an_attached_body_is_redacted(save):
    path = save(entry({"_file": "sk_live_Planted0123456789.json"}), entry({"_file": "a"}))
    (path.parent / "a").write_text('{"key": "sk_live_Planted9876543210"}')
    text = repr(read_recording(path))
    assert ('"key"' in text, "Planted" in text) == (True, False)


def playwright_files(key="_file", folder=""):
    bodies = [REFUND.encode(), BODY, json.dumps(made("re_2")).encode(), b'{"ok": true, "ts": "1"}', b""]
    names = [f"{folder}{hashlib.sha1(body).hexdigest()}.json" for body in bodies]
    entries = [entry({key: name}, GZIP, posted={"text": "", key: names[0]}) for name in names[1:3]]
    entries += [entry({key: name}, method="GET") for name in names[3:]]
    return {"har.har": har_of(*entries).encode(), **dict(zip(names, bodies, strict=True))}


@pytest.mark.parametrize(("key", "folder"), [("_file", ""), ("_sha1", ""), ("_file", "resources/")])
@pytest.mark.parametrize("given", ["har.har", ".", "zips/a.zip", "zips"])
def test_attached_bodies_convict(tmp_path, key, folder, given):
    files = playwright_files(key, folder)
    for name in ("resources", "zips"):
        (tmp_path / name).mkdir()
    if "zip" in given:
        zipped(tmp_path / "zips" / "a.zip", files)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    report = audit_files(tmp_path / given)
    assert (report.exit_status, report.checks, report.findings[0].excess.amount) == (1, [], 7500)


@pytest.mark.parametrize("name", ["absolute", "../private", "link", "linked/private", "fifo", "loop", "."])
def test_only_a_plain_file_within_the_folder_is_read(save, tmp_path, name):
    (private := tmp_path / "private").write_text("not for the recording")
    path = save(entry({"_file": str(private) if name == "absolute" else name}))
    for link, target in (("link", private), ("linked", tmp_path), ("loop", "loop")):
        (path.parent / link).symlink_to(target)
    os.mkfifo(path.parent / "fifo")
    causes = {"fifo": "not a plain file", ".": "not a plain file", "loop": "cannot be read"}
    assert_named(path, causes.get(name, "outside the HAR's folder"))
    assert answer_in(path).body == b""


def test_a_zip_is_not_read_beyond_itself(tmp_path):
    (tmp_path / "beside").write_text("{}")
    assert_named(zipped(tmp_path / "a.zip", {"a.har": har_of(entry({"_file": "beside"}))}), "not in the zip")


def test_a_zip_of_a_folder_is_read(tmp_path):
    files = {f"run/{name}": data for name, data in playwright_files().items()} | {"__MACOSX/._har.har": ""}
    assert audit_files(zipped(tmp_path / "a.zip", files)).exit_status == 1


def test_other_zips_are_skipped_or_refused_by_name(tmp_path):
    zipped(tmp_path / "a.zip", {"notes.txt": "x"})
    zipped(tmp_path / "b.zip", {"one.har": "{}", "two.har": "{}"})
    (tmp_path / "d.zip").write_bytes(zipped(tmp_path / "c.zip", playwright_files()).read_bytes()[:300])
    zipped(tmp_path / "e.zip", playwright_files(), zipfile.ZIP_BZIP2)
    report = audit_files(tmp_path)
    said = [
        "a.zip: skipped",
        "b.zip: this zip holds more",
        "d.zip: this zip is damaged",
        "cannot be unpacked",
    ]
    assert all(words in check.title for words, check in zip(said, report.checks, strict=True))
    assert report.exit_status == 1


@pytest.mark.parametrize("lies", [False, True])
def test_a_zip_bomb_is_not_unpacked(tmp_path, lies):
    path = zipped(tmp_path / "a.zip", {"a.har": har_of(entry({"_file": "big"})), "big": bytes(MAX_BODY + 1)})
    if lies:
        path.write_bytes(path.read_bytes().replace(struct.pack("<I", MAX_BODY + 1), struct.pack("<I", 9)))
    tracemalloc.start()
    try:
        assert_named(path, "cannot be unpacked" if lies else "larger than the limit of 64 MiB")
        assert tracemalloc.get_traced_memory()[1] < MAX_BODY / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [{"_file": "body"}, marked(b64(gzip.compress(b" " * 2**18)))])
def test_the_size_limit_holds_for_all_bodies_together(save, monkeypatch, content):
    monkeypatch.setattr("retrytrap.cassette.foreign.entries.MAX_FOREIGN", 2**20)
    path = save(*[entry(content, GZIP)] * 5)
    (path.parent / "body").write_bytes(b" " * 2**18)
    with pytest.raises(InputError, match=r"entry \d .* larger than the limit of 1 MiB. Split it"):
        read_recording(path)
