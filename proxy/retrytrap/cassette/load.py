"""Opens any recording, whichever tool wrote it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from retrytrap.cassette.foreign import pome, read_foreign, read_zip
from retrytrap.cassette.foreign.attachments import is_zip
from retrytrap.cassette.reader import is_cassette, read_cassette
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Recording
from retrytrap.redact import Redactor

_SUFFIXES = {
    ".cassette",
    ".har",
    ".mitm",
    ".flow",
    ".flows",
    ".jsonl",
    ".json",
    ".yaml",
    ".yml",
    ".zip",
    ".zz",
}


def load(path: Path, redactor: Redactor, *, salvage: bool = False) -> Recording:
    """The format is told by content. All but a binary cassette, which already is, are redacted."""
    if is_cassette(head := _head(path)):
        return read_cassette(path, salvage)
    return (read_zip if is_zip(head) else read_foreign)(path, redactor)


def check_replayable(recording: Recording) -> None:
    if recording.foreign == pome.FORMAT:
        raise InputError(
            f"{recording.path}: Pome's events hold no queries, so they cannot be replayed."
            " Audit the file, or run the Pome task with `retrytrap run`."
        )


def find_recordings(paths: Iterable[Path]) -> list[Path]:
    """The files that are named, and the recordings within the folders that are named, each once."""
    found: dict[str, Path] = {}
    for path in paths:
        files = list(_within(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(
                f"{path}: this folder holds no recordings. Name a cassette, or a folder of them."
            )
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _within(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _SUFFIXES and path.is_file())


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check the name and its permissions."
        ) from None
