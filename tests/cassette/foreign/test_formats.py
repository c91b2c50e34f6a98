"""One double refund, as each other tool would have saved it."""

import base64
import gzip
import io
import json

import pytest
from mitmproxy import http
from mitmproxy import io as mitmproxy_io
from mitmproxy.test import tflow

from retrytrap import InputError, audit_files, read_recording
from tests.support.command import ROOT, cli
from tests.support.recordings import FORM, REFUND, listed, made

URL = "https://api.stripe.com/v1/refunds"
SECRET = "Bearer sk_live_Planted0123456789"
# The first answer is a 500, and only the list shows that it made a refund.
CALLS = [
    ("POST", URL, REFUND, 500, "{}"),
    ("POST", URL, REFUND, 200, json.dumps(made("re_2"))),
    ("GET", f"{URL}?charge=ch_test_200", "", 200, json.dumps(listed("re_2", "re_1"))),
]
HEADERS = {"Authorization": SECRET, "Content-Type": FORM, "Content-Length": "1"}
LISTED = {name: [value] for name, value in HEADERS.items()}


def packed(text):
    return base64.b64encode(gzip.compress(text.encode())).decode()


def har(method, url, body, status, answer):
    return {
        "request": {
            "method": method,
            "url": url,
            "headers": [{"name": n, "value": v} for n, v in HEADERS.items()],
            "postData": {"text": body},
        },
        "response": {"status": str(status), "content": {"text": packed(answer), "encoding": "base64"}},
    }


def ruby(method, url, body, status, answer):
    return {
        "request": {"method": method.lower(), "uri": url, "body": {"string": body}, "headers": LISTED},
        "response": {
            "status": {"code": status},
            "body": {"base64_string": base64.b64encode(answer.encode()).decode()},
        },
    }


def vcrpy(method, url, body, status, answer):
    return {
        "request": {"method": method, "uri": url, "body": body or None, "headers": LISTED},
        "response": {"status": {"code": status}, "body": {"string": answer}},
    }


def go(method, url, body, status, answer):
    return {
        "request": {"method": method, "url": url, "body": body, "headers": LISTED},
        "response": {"code": status, "body": answer},
    }


def php(method, url, body, status, answer):
    return {
        "request": {"method": method, "url": url, "body": body, "headers": HEADERS},
        "response": {"status": {"code": str(status)}, "body": answer},
    }


def exvcr(method, url, body, status, answer):
    return {
        "request": {
            "method": method.lower(),
            "url": url,
            "body": body,
            "request_body": "",
            "headers": HEADERS,
        },
        "response": {"status_code": status, "body": answer, "type": "ok"},
    }


def flows():
    out = io.BytesIO()
    for number, (method, url, body, status, answer) in enumerate(CALLS):
        flow = tflow.tflow(
            req=http.Request.make(method, url, body, HEADERS), resp=http.Response.make(status, answer)
        )
        flow.request.timestamp_start, flow.response.timestamp_end = 1000 + number, 1000.5 + number
        mitmproxy_io.FlowWriter(out).add(flow)
    return out.getvalue()


def each(spell):
    return [spell(*call) for call in CALLS]


def as_yaml(document):
    return f"---\n# saved by a test\n{json.dumps(document, indent=1)}".encode()


FILES = {
    "HAR": json.dumps({"log": {"entries": each(har)}}).encode(),
    "Ruby VCR": as_yaml({"http_interactions": each(ruby)}),
    "vcrpy": json.dumps({"version": 1, "interactions": each(vcrpy)}).encode(),
    "go-vcr": as_yaml({"version": 2, "interactions": each(go)}),
    "php-vcr": as_yaml(each(php)),
    "exvcr": json.dumps(each(exvcr)).encode(),
    "mitmproxy": flows(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_format_is_told_by_content_and_redacted(tmp_path, name):
    (path := tmp_path / "saved.dat").write_bytes(FILES[name])
    report = audit_files(path)
    assert (report.coverage.foreign, [finding.kind for finding in report.findings]) == ([name], ["duplicate"])
    assert "Planted" not in repr(read_recording(path))


@pytest.mark.parametrize("name", ["HAR", "Ruby VCR"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, name, encoding):
    (path := tmp_path / "saved").write_bytes(FILES[name].decode().replace("\n", "\r\n").encode(encoding))
    assert audit_files(path).exit_status == 1


def test_a_method_is_read_in_any_case_and_never_guessed(tmp_path):
    text = cli("export", ROOT / "cassettes" / "blind-retry.cassette").stdout
    (path := tmp_path / "x.json").write_text(text.replace('"POST"', '" post"'))
    assert audit_files(path).exit_status == 1
    for damaged in (
        text.replace('"POST"', '"POST."'),
        FILES["Ruby VCR"].decode().replace('"post"', '"post."'),
    ):
        path.write_text(damaged)
        with pytest.raises(InputError, match="a word such as POST"):
            read_recording(path)


def test_loading_runs_no_code(tmp_path):
    (path := tmp_path / "x.yaml").write_text(
        f"interactions: !!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    )
    with pytest.raises(InputError):
        read_recording(path)
    assert not (tmp_path / "ran").exists()


def test_an_unreadable_file_is_named_and_hides_nothing(tmp_path):
    (tmp_path / "a.har").write_bytes(FILES["HAR"][:200])
    (tmp_path / "b.har").write_bytes(FILES["HAR"])
    (tmp_path / "settings.json").write_text("{}")
    report = audit_files(tmp_path)
    assert (report.exit_status, [check.code for check in report.checks]) == (1, ["unreadable", "skipped"])
    assert "a.har" in report.checks[0].title
