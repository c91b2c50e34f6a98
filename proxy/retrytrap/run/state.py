"""The files in which an agent keeps state: whether it stored any, and whether one leaks from run to run.

Each run has a state folder of its own. A file elsewhere is state if one run changes it and another reads it, and then
the later run proves nothing. We only ever look at such a file, since it is the user's.
"""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from retrytrap.agent.board import FileUse
from retrytrap.cassette.names import RUNS_FOLDER
from retrytrap.formats.files import atomic_write
from retrytrap.model.recording import Note

# An agent may only read a leftover in a later search, which would then take it for the user's input.
_REMEMBERED = RUNS_FOLDER / "leftovers.txt"


def _remembered() -> dict[str, int]:
    try:
        return msgspec.json.decode(_REMEMBERED.read_bytes(), type=dict[str, int])
    except (OSError, msgspec.DecodeError):
        return {}


@dataclass
class Leftovers:
    """What the runs of one command have done to files outside their state folders."""

    _left: dict[str, int] = field(default_factory=_remembered)  # when each was last changed by a run
    _written: set[str] = field(default_factory=set)
    _leaked: set[str] = field(default_factory=set)

    def notes_on(self, uses: list[FileUse]) -> list[Note]:
        """Call it once for each run, when its processes have ended."""
        before: dict[str, int] = {}
        for use in (each for each in uses if each.how == "write" and not os.path.isdir(each.path)):
            before.setdefault(use.path, use.changed)
        reads = [each for each in uses if each.changed and _is_read(each, before)]
        leaked = {each.path for each in reads if self._left.get(each.path) == each.changed}
        changed = {
            path: now for path, then in before.items() if (now := _changed_at(path)) != then or not now
        }
        shared = {each.path for each in reads if each.path in self._written and each.path in changed}
        self._left |= changed
        self._written.update(changed)
        self._leaked |= leaked
        if self._leaked:
            with contextlib.suppress(OSError, UnicodeError):
                _REMEMBERED.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(_REMEMBERED) as out:
                    ours = {path: self._left[path] for path in self._leaked}
                    out.buffer.write(msgspec.json.encode(_remembered() | ours))
        return [
            *(Note(kind="leftover-file", at=0, text=_shown(path)) for path in sorted(leaked)),
            *(Note(kind="shared-file", at=0, text=_shown(path)) for path in sorted(shared - leaked)),
        ]


def _is_read(use: FileUse, written: dict[str, int]) -> bool:
    """A lock is opened for both and stays empty. A logger looks at its file, but only to rotate it."""
    if use.how == "look":
        return use.path not in written and ".log" not in Path(use.path).suffixes
    return use.how == "read" or (use.how == "update" and use.size > 0)


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0


def _shown(path: str) -> str:
    shown = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
    return os.fsencode(shown).decode(errors="replace")


def files_in(folder: Path) -> dict[Path, int]:
    """The size of each file."""
    sizes: dict[Path, int] = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            sizes |= {path: path.stat().st_size} if path.is_file() else {}
    return sizes


def holds_work(then: dict[Path, int], now: dict[Path, int]) -> bool:
    """Whether the earlier files held anything. An empty one does if a later run takes it away, unlike a lock."""
    return any(size or path not in now for path, size in then.items())
