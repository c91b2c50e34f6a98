"""Bodies that hold their own lengths and checksums."""

import base64
import json
import random
import struct
import zlib

import pytest

from retrytrap.model.http import Request, Response
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import hashed
from tests.redact.messages import CORE, KEY, b64, redacted, shown
from tests.support.recordings import post

HEADERS = b"\x0b:event-type\x07\x00\x05chunk"
TEXT = f"Use {KEY} and card 4242 4242 4242 4242, é."
CLEAN = f"Use {KEY.replace(CORE, hashed(CORE))} and card XXXXXXXXXXXX4242, é."


@pytest.mark.parametrize("chance", [b"\xd0PW=A\n7\\\xeb", b"\xf8-pH7GUvoh\x19", b"\x85-p|8\xd3\xaesA+,\x15"])
def test_noise_that_spells_a_name_by_chance_is_kept_and_a_secret_amid_it_is_not(chance):
    noise = random.Random(0).randbytes(2000)
    body = noise + chance + noise + b"\0password=hunter2\0"
    stored = Redactor().request(Request(method="PUT", host="files.example", path="/a", body=body))
    assert stored.body == body.replace(b"hunter2", b"XXXXXXX")


def frame(payload):
    payload = payload.encode()
    head = struct.pack(">II", 16 + len(HEADERS) + len(payload), len(HEADERS))
    content = head + struct.pack(">I", zlib.crc32(head)) + HEADERS + payload
    return content + struct.pack(">I", zlib.crc32(content))


def stream(frames):
    headers = [("Content-Type", "application/vnd.amazon.eventstream")]
    return Response(status=200, headers=headers, body=b"".join(frames), chunks=[(0, len(f)) for f in frames])


def payloads(response):
    """Each chunk must be one sound frame."""
    rest = response.body
    for _, size in response.chunks:
        payload = rest[12 + len(HEADERS) : size - 4].decode()
        assert rest[:size] == frame(payload)
        yield payload
        rest = rest[size:]
    assert not rest


def wrapped(event):
    return json.dumps({"bytes": b64(event), "p": "abcd"})


def unwrapped(payload):
    return base64.b64decode(json.loads(payload)["bytes"]).decode()


FORMS = {
    "converse": (
        lambda text: json.dumps({"contentBlockIndex": 0, "delta": {"text": text}}),
        lambda payload: json.loads(payload)["delta"]["text"],
    ),
    "tool use": (
        lambda text: json.dumps({"contentBlockIndex": 1, "delta": {"toolUse": {"input": text}}}),
        lambda payload: json.loads(payload)["delta"]["toolUse"]["input"],
    ),
    "invoke": (
        lambda text: wrapped(json.dumps({"index": 0, "delta": {"text": text}})),
        lambda payload: json.loads(unwrapped(payload))["delta"]["text"],
    ),
    "llama": (
        lambda text: wrapped(json.dumps({"generation": text})),
        lambda payload: json.loads(unwrapped(payload))["generation"],
    ),
    "agent": (wrapped, unwrapped),
    "bare": (str, str),
}


@pytest.mark.parametrize("size", [3, 25, 1000])
@pytest.mark.parametrize("form", FORMS)
def test_an_event_stream_is_redacted_into_sound_frames(form, size):
    write, read = FORMS[form]
    clean = redacted(stream([frame(write(TEXT[at : at + size])) for at in range(0, len(TEXT), size)]))
    assert shown("".join(map(read, payloads(clean)))) == CLEAN
    assert redacted(clean) == clean


def test_an_event_stream_with_no_secret_is_untouched():
    response = stream(
        [frame(wrapped('{"generation": "hello"}')), frame('{"time_to_first_token": 0.2345678}')]
    )
    assert redacted(response) == response


def test_a_frame_that_was_cut_short_is_still_redacted():
    cut = frame(TEXT)[:-6]
    body = redacted(stream([frame(TEXT), cut])).body
    whole = frame(Redactor().text(TEXT))
    assert (body.startswith(whole), len(body)) == (True, len(whole) + len(cut))
    assert (CORE.encode() in body, b"4242 4242" in body) == (False, False)


def test_other_binary_bodies_keep_their_length():
    body = b'\x0a\x134242 4242 4242 4242\x12\x12password="hunter2"\x18\x01'
    clean = b'\x0a\x13XXXXXXXXXXXXXXX4242\x12\x12password="XXXXXXX"\x18\x01'
    assert redacted(post("/", body, kind="application/x-protobuf")).body == clean


@pytest.mark.parametrize("name", ["Content-MD5", "x-amz-checksum-crc32", "x-amz-crc32", "Content-Digest"])
def test_the_checksum_of_an_edited_body_is_dropped(name):
    for body, headers in (KEY, []), ("hello", [(name, "1")]):
        assert redacted(Response(status=200, headers=[(name, "1")], body=body.encode())).headers == headers
