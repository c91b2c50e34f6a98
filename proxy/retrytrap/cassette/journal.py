"""Writes a cassette as things happen."""

import contextlib
import os
from pathlib import Path

import msgpack
import msgspec

from retrytrap.cassette import frames, long_bodies
from retrytrap.cassette.frames import FrameKind
from retrytrap.model.errors import InputError
from retrytrap.model.http import LONG_BODY, Request
from retrytrap.model.recording import Exchange, Header, Note, Outcome, Site

_encode_into = msgspec.msgpack.Encoder().encode_into  # `encode` crashes the process when memory runs out


class Journal:
    """Appends to a new cassette. After one failed write every later one fails, so there is never a hole."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self.exchanges = 0
        self.size = 0
        self.failure: OSError | None = None
        self._frames = 0
        self._synced_size = 0
        self._gathered: list[bytes] | None = None
        self._fd = _create(path)
        try:
            self._write(frames.PREAMBLE)
            self._append(FrameKind.HEADER, 0, header)
            sync_folder(path.parent)
        except OSError as error:
            os.close(self._fd)
            path.unlink()
            raise _unwritable(path, error) from None

    def request(self, request: Request, started: float, site: Site | None = None) -> Exchange:
        exchange = Exchange(seq=self.exchanges + 1, started=started, request=request, site=site)
        record = {"seq": exchange.seq, "started": started, "request": request}
        self._append(FrameKind.REQUEST, exchange.seq, record | {"site": site} if site else record)
        self.exchanges += 1
        return exchange

    def outcome(self, seq: int, outcome: Outcome, offsets: long_bodies.PartOffsets | None = None) -> None:
        """Stores an outcome. If `part` has already stored its long bodies, `offsets` says where."""
        self._append(
            FrameKind.OUTCOME, seq, long_bodies.last_record(outcome, offsets) if offsets else outcome
        )

    def part(self, seq: int, meanwhile: Outcome, part: bytes) -> int:
        """Stores a part of a long body, and returns its offset."""
        return self._part(FrameKind.OUTCOME, seq, long_bodies.part_record(meanwhile, part))

    def request_part(self, outline: Exchange, part: bytes) -> int:
        return self._part(FrameKind.NOTE, outline.seq, long_bodies.request_note(outline) | {"part": part})

    def whole_request(self, outline: Exchange, request: Request, offsets: list[int]) -> None:
        """Replaces a request's outline. If `request_part` has already stored its body, `offsets` says where."""
        self._append(FrameKind.NOTE, outline.seq, long_bodies.last_request_note(outline, request, offsets))

    def note(self, note: Note) -> None:
        self._append(FrameKind.NOTE, 0, note)

    def gather(self) -> None:
        """Holds short records back until `flush`, so that they share one write. Until then `size` leaves them out.

        This saves CPU, because every write lets another thread take over.
        """
        self._gathered = self._gathered or []

    def flush(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered:
            self._write(b"".join(gathered))

    def sync(self) -> None:
        """Makes all that was written so far survive a power cut. Another thread may go on appending."""
        if (size := self.size) == self._synced_size:
            return
        try:
            getattr(os, "fdatasync", os.fsync)(self._fd)
        except OSError as error:
            self.failure = error
            raise
        self._synced_size = size

    def close(self, *, seal: bool = True) -> None:
        """Closes the file. It stays unsealed, and so inconclusive, if a write has failed."""
        if self._fd < 0:
            return
        with contextlib.suppress(OSError):  # kept in self.failure
            self.flush()
            if seal:
                self._append(FrameKind.SEAL, self.exchanges, {"frames": self._frames})
            self.sync()
        os.close(self._fd)
        self._fd = -1

    def _part(self, kind: FrameKind, seq: int, record: object) -> int:
        self.flush()
        offset = self.size
        self._append(kind, seq, record)
        return offset

    def _append(self, kind: FrameKind, seq: int, record: object) -> None:
        try:
            _encode_into(record, payload := bytearray())
        except UnicodeEncodeError:
            # A command's arguments, say, can hold bytes that are not UTF-8.
            payload = msgpack.packb(
                msgspec.to_builtins(record, builtin_types=(bytes,)), unicode_errors="replace"
            )
        if len(payload) > LONG_BODY:  # written apart from its head, to avoid copying it
            self.flush()
            self._write(frames.head_of(kind, seq, payload))
            self._write(payload)
        elif self._gathered is None:
            self._write(frames.frame(kind, seq, payload))
        else:
            self._gathered.append(frames.frame(kind, seq, payload))
        self._frames += 1

    def _write(self, data: bytes | bytearray) -> None:
        if self.failure:
            raise OSError(self.failure.errno, self.failure.strerror)
        try:
            written = os.write(self._fd, data)
            while written < len(data):
                written += os.write(self._fd, memoryview(data)[written:])
        except OSError as error:
            self.failure = error
            raise
        self.size += len(data)


def check_target(path: Path, force: bool) -> None:
    """Refuses a path at which a new cassette would replace something, unless that is a file and `force` is set."""
    if os.path.lexists(path):
        if not path.is_file():
            raise InputError(f"{path}: this is not a regular file. Name a file for the cassette.")
        if not force:
            raise InputError(f"{path}: this file exists. Choose another name, or add --force to replace it.")


def _create(path: Path) -> int:
    check_target(path, force=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    reason = error.strerror if error.filename in (None, str(path)) else f"{error.filename}: {error.strerror}"
    return InputError(f"{path}: cannot write the cassette ({reason}). Choose another place for it.")


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
