"""The folders that are our own: one that lasts, and temporary ones."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "retrytrap-scratch-"
# Its owner holds a lock on this file, which the system releases however the owner ends.
_LOCK = "in-use"


def home_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "retrytrap"
    return Path(os.environ.get("RETRYTRAP_HOME") or cache).expanduser().absolute()


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder that only this user can read. Those that a `kill -9` has left beside it are removed."""
    _remove_abandoned(parent or Path(tempfile.gettempdir()))
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as outer,
        Path(outer, f"{_LOCK}.new").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        Path(lock.name).rename(Path(outer, _LOCK))
        (folder := Path(outer, "files")).mkdir(0o700)
        yield folder


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), (folder / _LOCK).open("r+") as lock:
            if folder.lstat().st_uid == os.getuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder / "files", ignore_errors=True)
                shutil.rmtree(folder)
