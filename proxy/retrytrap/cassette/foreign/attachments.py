"""The bodies that Playwright keeps apart from a HAR: in files beside it, or with it in a zip."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retrytrap.cassette.foreign.entries import TOO_LARGE, MalformedRecording, SizeBudget, UnreadableBody
from retrytrap.model.http import MAX_BODY, Unread

_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
# zipfile puts no bound on what the other methods unpack at once.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class AttachmentFolder:
    """Reads only plain files below the HAR's own folder, since the HAR may come from anyone."""

    def __init__(self, har: Path) -> None:
        self.used: set[str] = set()
        self._root = Path(os.path.realpath(har)).parent
        self._budget = SizeBudget()

    def read(self, name: str) -> bytes:
        try:
            path = Path(os.path.realpath(self._root / name))
            if not path.is_relative_to(self._root):
                raise _unreadable(
                    name,
                    "is outside the HAR's folder",
                    "Move it there, and update the entry.",
                )
            size = path.stat().st_size
            if not path.is_file():
                raise _unreadable(name, "is not a plain file", "Put a copy of the body in its place.")
            self.used.add(str(path))
            _count_size(size, self._budget)
            with path.open("rb") as file:
                return file.read(size)
        except (FileNotFoundError, ValueError):
            raise _unreadable(name, "is missing", "Put it beside the HAR, or record it again.") from None
        except OSError as error:
            raise _unreadable(
                name, f"cannot be read ({error.strerror})", "Check its name and permissions."
            ) from None


class AttachmentZip:
    """A zip, read in place: nothing is unpacked to disk."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.used: set[str] = set()
        self._zip = archive
        self._budget = SizeBudget()
        # macOS adds a hidden companion of each file to a zip.
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        self._hars = [name for name in names if name.lower().endswith(".har")]

    def har(self) -> bytes | None:
        if not self._hars:
            return None
        if len(self._hars) > 1:
            raise MalformedRecording("this zip holds more than one HAR", "Unpack it, and name the folder.")
        member = self._zip.getinfo(self._hars[0])
        self._budget.spend(member.file_size)
        try:
            return self._unpack(member)
        except _ZIP_ERRORS:
            raise MalformedRecording(
                "the HAR in this zip cannot be unpacked", "Unpack it with another tool."
            ) from None

    def read(self, name: str) -> bytes:
        try:
            member = self._zip.getinfo(os.path.normpath(Path(self._hars[0]).parent / name))
            _count_size(member.file_size, self._budget)
            return self._unpack(member)
        except KeyError:
            raise _unreadable(name, "is not in the zip", "Add it, or record it again.") from None
        except _ZIP_ERRORS:
            raise _unreadable(name, "cannot be unpacked", "Restore the zip, or record it again.") from None

    def _unpack(self, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type not in _ZIP_METHODS:
            raise zipfile.BadZipFile
        with self._zip.open(member) as file:
            return file.read(member.file_size)  # the size bounds a member that understates its length


Attachments = AttachmentFolder | AttachmentZip


def is_zip(head: bytes) -> bool:
    return head.startswith(_ZIP_MAGIC)


@contextmanager
def open_archive(path: Path) -> Iterator[AttachmentZip]:
    try:
        archive = zipfile.ZipFile(path)
    except _ZIP_ERRORS:
        raise MalformedRecording("this zip is damaged") from None
    with archive:
        yield AttachmentZip(archive)


def _count_size(size: int, budget: SizeBudget) -> None:
    if size > MAX_BODY:
        raise UnreadableBody(TOO_LARGE)
    budget.spend(size)


def _unreadable(name: str, state: str, cure: str) -> UnreadableBody:
    return UnreadableBody(Unread(f"is in the file {name!r}, which {state}", cure))
