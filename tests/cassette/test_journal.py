import contextlib
import os

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap.cassette import frames
from retrytrap.cassette.journal import Journal
from retrytrap.cassette.reader import read_cassette
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Header, Note, Outcome

HEADER = Header(id="one", world="twin")


def post(body=b"amount=7500"):
    return Request(method="POST", host="api.stripe.com", path="/v1/refunds", body=body)


def answered(body=b"{}"):
    return Outcome(answer=Response(status=200, body=body), delivered=True)


@pytest.fixture
def cassette(tmp_path):
    journal = Journal(tmp_path / "recording.cassette", HEADER)
    for number in range(3):
        exchange = journal.request(post(b"amount=%d" % number), started=number)
        journal.outcome(exchange.seq, answered())
    journal.note(Note(kind="exit", at=9, status=0))
    journal.close()
    return journal.path


@given(st.lists(st.tuples(st.binary(), st.binary()), max_size=6), st.randoms())
def test_exchanges_come_back_in_order_of_arrival_however_they_finished(tmp_path_factory, bodies, random):
    journal = Journal(tmp_path_factory.mktemp("recording") / "t", HEADER)
    begun = [(journal.request(post(asked), 0).seq, answer) for asked, answer in bodies]
    for seq, answer in random.sample(begun, len(begun)):
        journal.outcome(seq, Outcome())
        journal.outcome(seq, answered(answer))
    journal.close()
    recording = read_cassette(journal.path)
    assert [(e.request.body, e.outcome.answer.body) for e in recording.exchanges] == bodies
    assert recording.exchanges[:] == list(recording.exchanges)
    assert recording.sealed and recording.header == HEADER


def test_a_cassette_is_private_and_plain_msgpack(cassette):
    assert cassette.stat().st_mode & 0o777 == 0o600
    with cassette.open("rb") as file:
        records = [
            msgpack.unpackb(f[3]) for f in frames.scan(file, len(frames.PREAMBLE), cassette.stat().st_size)
        ]
    assert records[1]["request"]["body"] == b"amount=0"


def test_a_cut_at_any_byte_opens_up_to_the_cut_and_is_unsealed(cassette):
    whole = [exchange.request for exchange in read_cassette(cassette).exchanges]
    counts = set()
    for size in reversed(range(cassette.stat().st_size)):
        os.truncate(cassette, size)
        recording = read_cassette(cassette)
        assert not recording.sealed
        assert [exchange.request for exchange in recording.exchanges] == whole[: len(recording.exchanges)]
        counts.add(len(recording.exchanges))
    assert counts == {0, 1, 2, 3}


def test_a_flipped_bit_anywhere_is_an_error_that_names_the_place(cassette):
    data = cassette.read_bytes()
    for place in range(len(frames.PREAMBLE), len(data)):
        cassette.write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(InputError, match=r"damaged at byte \d+.*--salvage"):
            read_cassette(cassette)


def test_salvage_keeps_what_follows_the_damage(cassette):
    cassette.write_bytes(cassette.read_bytes().replace(b"amount=1", b"amount=9"))
    recording = read_cassette(cassette, salvage=True)
    assert [exchange.request.body for exchange in recording.exchanges] == [b"amount=0", b"amount=2"]
    assert all(exchange.outcome.delivered for exchange in recording.exchanges)
    assert not recording.sealed


def test_a_missing_frame_or_data_after_the_seal_is_damage(cassette):
    data = cassette.read_bytes()
    cassette.write_bytes(data + data)
    with pytest.raises(InputError, match="follows the seal"):
        read_cassette(cassette)
    with cassette.open("rb") as file:
        found = frames.scan(file, len(frames.PREAMBLE), len(data))
        start, payload = next(frame[2:] for frame in found if frame[0] == frames.FrameKind.OUTCOME)
    cassette.write_bytes(data[: start - frames.HEAD_SIZE] + data[start + len(payload) :])
    with pytest.raises(InputError, match="missing"):
        read_cassette(cassette)


def test_zeros_left_by_a_power_cut_are_a_cut(tmp_path):
    journal = Journal(tmp_path / "t", HEADER)
    journal.request(post(), 0)
    journal.close(seal=False)
    os.truncate(journal.path, journal.size + 4096)
    assert len(read_cassette(journal.path).exchanges) == 1


def test_a_newer_format_says_so(cassette):
    cassette.write_bytes(frames.MAGIC + b"\x02anything")
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_cassette(cassette)


def test_an_existing_file_is_never_replaced(cassette):
    before = cassette.read_bytes()
    with pytest.raises(InputError, match="--force"):
        Journal(cassette, HEADER)
    assert cassette.read_bytes() == before


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3), st.binary(max_size=20))), st.booleans())
def test_any_well_framed_nonsense_gives_a_result_or_a_clear_error(tmp_path_factory, records, salvage):
    path = tmp_path_factory.mktemp("recording") / "t"
    path.write_bytes(frames.PREAMBLE + b"".join(frames.frame(*record) for record in records))
    with contextlib.suppress(InputError):
        assert len(list(read_cassette(path, salvage).exchanges)) <= len(records)


def test_gathered_records_give_the_same_file(tmp_path):
    def written(name, gather):
        journal = Journal(tmp_path / name, HEADER)
        for size in (10, 2**18, 10, 10):
            gather(journal)
            seq = journal.request(
                Request(method="POST", host="a.example", path="/", body=b"x" * size), 1.0
            ).seq
            journal.part(seq, Outcome(), b"part") if seq == 3 else journal.outcome(
                seq, Outcome(delivered=True)
            )
        journal.close()
        return (tmp_path / name).read_bytes()

    assert written("gathered", Journal.gather) == written("plain", lambda journal: None)
