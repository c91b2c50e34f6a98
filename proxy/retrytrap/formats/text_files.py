"""Text files as people really save them."""

import json
from pathlib import Path

from retrytrap.model.errors import InputError


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size. A file is not asked for more than it has, since that much would be allocated.
            size = path.stat().st_size
            if size <= limit and len(data := file.read(size + 1 if path.is_file() else limit + 1)) <= limit:
                return data
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    raise InputError(f"{path}: is larger than the limit of {limit / 2**20:g} MiB. Split it or trim it.")


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_bytes(path, limit), str(path))


def decode_text(data: bytes, name: str) -> str:
    """A file's text, with no byte order mark and with every line ending as a line feed."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        expected = encoding.removesuffix("-sig").upper()
        raise InputError(f"{name}:{line}: is not {expected} text. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
