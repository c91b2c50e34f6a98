"""Writes a file whole or not at all: it is drafted with no name, and named once it is complete."""

import errno
import os
import secrets
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from retrytrap.model.errors import InputError

_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
# A file that is mounted into a container, or is another user's in /tmp, can only be written over.
_IRREPLACEABLE = (errno.EBUSY, errno.EXDEV, errno.EPERM)


@contextmanager
def atomic_write(path: Path, mode: int = 0o666, *, keep_mode: bool = True) -> Iterator[TextIO]:
    """`mode` is for a new file. One that is replaced keeps its own, unless `keep_mode` is false."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if _is_stream(path):
            with open(path, "w", encoding="utf-8") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with _unnamed_file(target.parent, mode) as file:
            yield file
            file.flush()
            with _signals_deferred():
                _publish(file, target, mode, keep_mode)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None


def _is_stream(path: Path) -> bool:
    """Whether someone else holds it open, as with a pipe or /dev/stdout, and would not see a new file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return True
    return not stat.S_ISREG(status.st_mode) or os.path.abspath(path).startswith(("/dev/fd/", "/proc/"))


def _unnamed_file(folder: Path, mode: int) -> TextIO:
    """Nothing is left of it, however the process ends."""
    with suppress(AttributeError, OSError):  # only Linux can name such a file later
        return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, mode), "w+", encoding="utf-8")
    return tempfile.TemporaryFile("w+", encoding="utf-8", dir=folder if os.access(folder, os.W_OK) else None)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """So that Ctrl-C cannot leave a named draft behind."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _publish(file: TextIO, target: Path, mode: int, keep_mode: bool) -> None:
    draft = target.with_name(f".retrytrap-{secrets.token_hex(8)}.part")
    old = target.stat() if target.exists() else None
    if old and keep_mode:
        mode = stat.S_IMODE(old.st_mode)
    if old and not os.access(target.parent, os.W_OK):
        return _copy(file, target, "wb", mode)
    try:
        _link(file, draft, mode)
        if old and keep_mode:
            with suppress(OSError):  # only root may give a file away, and some file systems have no modes
                os.chown(draft, old.st_uid, old.st_gid)
            with suppress(OSError):
                draft.chmod(mode)
        try:
            draft.replace(target)
        except OSError as error:
            if not old or error.errno not in _IRREPLACEABLE:
                raise
            _copy(file, target, "wb", mode)
    finally:
        with suppress(OSError):
            draft.unlink()


def _link(file: TextIO, draft: Path, mode: int) -> None:
    os.fsync(file.fileno())
    try:
        # The descriptor only makes Python call linkat, which follows the link.
        os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
    except OSError:
        _copy(file, draft, "xb", mode)


def _copy(file: TextIO, path: Path, how: str, mode: int) -> None:
    file.seek(0)
    with open(path, how, opener=lambda name, flags: os.open(name, flags, mode)) as out:
        shutil.copyfileobj(file.buffer, out)
        out.flush()
        os.fsync(out.fileno())
