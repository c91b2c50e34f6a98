"""Reads a cassette without holding it in memory."""

import os
import weakref
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, overload

import msgspec

from retrytrap.cassette import frames, long_bodies
from retrytrap.cassette.frames import DamagedFrame, FrameKind
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange, Header, Note, Outcome, Recording

_decode_request = msgspec.msgpack.Decoder(Exchange).decode
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


def is_cassette(head: bytes) -> bool:
    """Whether a file that begins with these bytes is a cassette, even one that was cut off within its preamble."""
    return frames.MAGIC.startswith(head[: len(frames.MAGIC)])


class _StoredExchanges(Sequence[Exchange]):
    """Exchanges in order of arrival, read from disk on demand."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._held: int | None = None
        # For each exchange: the offset and size of its request, then of its outcome.
        self.offsets = array("Q")

    def __len__(self) -> int:
        return len(self.offsets) // 4

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """The file is closed after each use, so that a search or an audit of thousands leaves none open."""
        if self._held is not None:
            yield self._held
            return
        with self._path.open("rb", buffering=0) as file:
            yield file.fileno()

    @overload
    def __getitem__(self, index: int) -> Exchange: ...
    @overload
    def __getitem__(self, index: slice) -> list[Exchange]: ...
    def __getitem__(self, index: int | slice) -> Exchange | list[Exchange]:
        numbers = range(len(self))
        with self._opened() as fd:
            if isinstance(index, slice):
                return [self._read(fd, number) for number in numbers[index]]
            return self._read(fd, numbers[index])

    def __iter__(self) -> Iterator[Exchange]:
        with self._opened() as fd:
            for number in range(len(self)):
                yield self._read(fd, number)

    def request_at(self, number: int) -> Request:
        """For a replay, which keeps the file open so that it may be replaced in the meantime."""
        if self._held is None:
            self._held = os.open(self._path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._held)
        return self._read(self._held, number, with_outcome=False).request

    def _read(self, fd: int, number: int, with_outcome: bool = True) -> Exchange:
        request_at, request_size, outcome_at, outcome_size = self.offsets[4 * number : 4 * number + 4]
        try:
            exchange = _decode_request(payload := os.pread(fd, request_size, request_at))
            long_bodies.join_request(exchange.request, payload, fd)
            if outcome_size and with_outcome:
                exchange.outcome = _decode_outcome(payload := os.pread(fd, outcome_size, outcome_at))
                long_bodies.join(exchange.outcome, payload, fd)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self._path}: exchange #{number + 1} at byte {request_at} cannot be read ({error})."
                " Was the file changed while in use? Otherwise record it again."
            ) from None
        exchange.seq = number + 1  # differs from the stored one only in a salvage
        return exchange


class _FrameIndex:
    """One pass over the frames, which checks them all and finds each exchange."""

    def __init__(self, path: Path, salvage: bool) -> None:
        self.exchanges = _StoredExchanges(path)
        self.header = Header(id=str(path.absolute()), world="live")  # in case the real one was lost
        self.notes: list[Note] = []
        self.sealed = False
        self.last_seq = 0
        self._frames = 0
        # Maps seq to position, since a salvage can have gaps.
        self._numbers: dict[int, int] | None = {} if salvage else None

    def read(self, file: BinaryIO, offset: int, size: int) -> None:
        offsets, numbers = self.exchanges.offsets, self._numbers
        for kind, seq, start, payload in frames.scan(file, offset, size):
            if kind == FrameKind.REQUEST:
                if numbers is not None:
                    numbers[seq] = len(self.exchanges)
                elif seq != self.last_seq + 1:
                    raise DamagedFrame(start - frames.HEAD_SIZE, f"exchange #{seq} is out of order")
                self.last_seq = seq
                offsets.extend((start, len(payload), 0, 0))
            elif kind == FrameKind.OUTCOME or (kind == FrameKind.NOTE and seq):
                number = seq - 1 if numbers is None else numbers.get(seq, -1)
                if not 0 <= 4 * number < len(offsets):
                    raise DamagedFrame(start - frames.HEAD_SIZE, f"a record of #{seq} has no request")
                at = 4 * number + 2 * (kind == FrameKind.OUTCOME)
                offsets[at], offsets[at + 1] = start, len(payload)
            else:
                self._read_other(kind, payload, start, size)
            self._frames += 1

    def _read_other(self, kind: int, payload: bytes, start: int, size: int) -> None:
        offset = start - frames.HEAD_SIZE
        try:
            if kind == FrameKind.HEADER:
                self.header = msgspec.msgpack.decode(payload, type=Header)
            elif kind == FrameKind.NOTE:
                self.notes.append(msgspec.msgpack.decode(payload, type=Note))
            elif kind != FrameKind.SEAL:
                raise DamagedFrame(offset, f"a frame has the unknown kind {kind}")
            elif msgspec.msgpack.decode(payload, type=dict[str, int]).get("frames") != self._frames:
                raise DamagedFrame(offset, "frames that the seal counts are missing")
            elif start + len(payload) < size:
                raise DamagedFrame(start + len(payload), "data follows the seal")
            else:
                self.sealed = True
        except (ValueError, RecursionError) as error:
            raise DamagedFrame(offset, f"a record cannot be read: {error}") from None


def read_cassette(path: Path, salvage: bool = False) -> Recording:
    """Opens a cassette. With `salvage`, damaged frames are passed over and the result is unsealed."""
    index = _FrameIndex(path, salvage)
    try:
        with path.open("rb", buffering=2**18) as file:
            _check_preamble(path, file.read(len(frames.PREAMBLE)))
            size = os.fstat(file.fileno()).st_size
            offset, intact = len(frames.PREAMBLE), True
            while True:
                try:
                    index.read(file, offset, size)
                    break
                except DamagedFrame as damage:
                    if not salvage:
                        raise InputError(
                            f"{path}: damaged at byte {damage.offset}, after exchange #{index.last_seq}:"
                            f" {damage}. Add --salvage to read the undamaged part."
                        ) from None
                    offset, intact = frames.next_frame(file, damage.offset), False
    except OSError as error:
        raise unreadable_file(path, error) from None
    return Recording(
        path=str(path),
        header=index.header,
        exchanges=index.exchanges,
        notes=index.notes,
        sealed=index.sealed and intact,
    )


def unreadable_file(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror}). Check the name and its permissions.")


def _check_preamble(path: Path, preamble: bytes) -> None:
    if not is_cassette(preamble):
        raise InputError(f"{path}: this is not a retrytrap cassette.")
    version = preamble[len(frames.MAGIC) :]
    if version and version[0] > frames.VERSION:
        raise InputError(
            f"{path}: this cassette has format version {version[0]}, which is newer than this retrytrap"
            f" reads (up to {frames.VERSION}). Upgrade retrytrap."
        )
