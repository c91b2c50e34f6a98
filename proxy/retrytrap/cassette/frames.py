"""The bytes of a cassette: a preamble, then checked frames.

msgpack alone ignores a torn record and cannot see a flipped bit. A frame's head has a check of its own,
so a damaged length is never mistaken for a file that was cut short.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO
from zlib import crc32

MAGIC = b"\x89retrytrap\n"
VERSION = 1
PREAMBLE = MAGIC + bytes([VERSION])

_MARK = b"\xc1\xf5"  # lets a salvage find the next frame; msgpack and UTF-8 never use \xc1
_FIELDS = struct.Struct("<2sBIII")  # mark, kind, seq, payload length, payload CRC-32
_HEAD = struct.Struct(_FIELDS.format + "I")  # and the CRC-32 of those fields
HEAD_SIZE = _HEAD.size


class FrameKind(IntEnum):
    HEADER = 1
    REQUEST = 2
    OUTCOME = 3  # a later one replaces an earlier one of the same seq
    NOTE = 4  # a note that has a seq replaces that exchange's request
    SEAL = 5


class DamagedFrame(Exception):
    def __init__(self, offset: int, what: str) -> None:
        super().__init__(what)
        self.offset = offset


def frame(kind: FrameKind, seq: int, payload: bytes | bytearray) -> bytes:
    return head_of(kind, seq, payload) + payload


def head_of(kind: FrameKind, seq: int, payload: bytes | bytearray) -> bytes:
    fields = _FIELDS.pack(_MARK, kind, seq, len(payload), crc32(payload))
    return fields + crc32(fields).to_bytes(4, "little")


def scan(file: BinaryIO, offset: int, size: int) -> Iterator[tuple[int, int, int, bytes]]:
    """Yields (kind, seq, payload's offset, payload) up to the end of the file, or to a torn last frame."""
    file.seek(offset)
    while len(head := file.read(HEAD_SIZE)) == HEAD_SIZE:
        if not _is_sound(head):
            if not any(head) and _only_zeros_remain(file):
                return
            raise DamagedFrame(offset, "a frame's head fails its checksum")
        _, kind, seq, length, payload_check, _ = _HEAD.unpack(head)
        start = offset + HEAD_SIZE
        if start + length > size:
            return
        payload = file.read(length)
        if crc32(payload) != payload_check:
            raise DamagedFrame(offset, "a frame fails its checksum")
        yield kind, seq, start, payload
        offset = start + length


def payload_at(fd: int, offset: int) -> bytes | None:
    """The payload of the frame at this offset, or None if no undamaged frame begins there."""
    head = os.pread(fd, HEAD_SIZE, offset) if 0 <= offset < 2**62 else b""
    if len(head) < HEAD_SIZE or not _is_sound(head):
        return None
    *_, length, check, _ = _HEAD.unpack(head)
    payload = os.pread(fd, length, offset + HEAD_SIZE)
    return payload if crc32(payload) == check else None


def _is_sound(head: bytes) -> bool:
    return crc32(head[:-4]).to_bytes(4, "little") == head[-4:]


def _only_zeros_remain(file: BinaryIO) -> bool:
    """Whether the rest of the file is zeros, as it can be when a power cut kept the last writes from the disk."""
    return not any(block.strip(b"\0") for block in iter(lambda: file.read(2**20), b""))


def next_frame(file: BinaryIO, offset: int) -> int:
    """Where the first sound head after `offset` begins, or the end of the file."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while (offset := data.find(_MARK, offset + 1)) != -1:
            if _is_sound(data[offset : offset + HEAD_SIZE]):
                return offset
        return len(data)
