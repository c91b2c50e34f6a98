"""The Python API. `retrytrap` exports these names."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from retrytrap.cassette.load import NotARecording, find_recordings, load
from retrytrap.config.load import load_config
from retrytrap.config.schema import Config
from retrytrap.model.errors import InputError, is_out_of_memory
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check, Report
from retrytrap.redact import Redactor, secrets_in
from retrytrap.scenario.load import from_data, load_scenario
from retrytrap.verdict.judge import judge

if TYPE_CHECKING:
    from retrytrap.llm.library import Library

File = str | os.PathLike[str]


def read_recording(path: File, *, config: File | None = None) -> Recording:
    """Opens a cassette, or another tool's recording. Raises InputError."""
    return open_recording(Path(path), _config(config))


def audit_files(*paths: File, config: File | None = None, accepted: Collection[str] = ()) -> Report:
    """What `retrytrap audit` reports of these files and folders. Raises InputError."""
    settings = _config(config)
    recordings, checks = open_all(map(Path, paths), settings)
    return judge(recordings, settings, checks=checks, accepted=accepted)


def run_scenario(
    scenario: File,
    command: Sequence[str],
    *,
    cassette: File | None = None,
    upstream: str = "twin",
    routes: Mapping[str, str] | None = None,
    timeout: float | None = None,
    config: File | None = None,
) -> Report:
    """What `retrytrap run` reports. The agent's output is in the cassette. Raises InputError."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from retrytrap.run.launch import run_agent
    from retrytrap.run.launcher import Watcher
    from retrytrap.run.options import Options, new_cassette

    options = Options(config=_config(config), upstream=upstream, routes=routes or {}, timeout=timeout)
    loaded = load_scenario(os.fspath(scenario), options.config)
    path = Path(cassette or new_cassette(os.fspath(scenario)))
    run = run_agent(loaded, options, [os.fspath(word) for word in command], path, Watcher())
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(run)
    with ThreadPoolExecutor(1) as thread:  # the caller's thread has a loop already
        return thread.submit(asyncio.run, run).result()


def open_recording(path: Path, config: Config, *, salvage: bool = False) -> Recording:
    recording = load(path, Redactor(config.redact, secrets_in(os.environ)), salvage=salvage)
    try:
        from_data(recording.header.scenario or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return recording


def open_all(
    paths: Iterable[Path],
    config: Config,
    *,
    salvage: bool = False,
    advance: Callable[[int], None] = lambda files: None,
) -> tuple[list[Recording], list[Check]]:
    """A file that cannot be read becomes a check, so that it hides no other file's findings."""
    named = list(paths)
    recordings, complaints = [], {}
    for path in find_recordings(named):
        try:
            recordings.append(open_recording(path, config, salvage=salvage))
        except InputError as error:
            if is_out_of_memory(error):
                raise MemoryError from None  # and the file is not to blame
            if isinstance(error, NotARecording) and path not in named:
                title = f"{path}: skipped, as it is not a recording"
                complaints[path] = Check(level="note", code="skipped", title=title)
            else:
                complaints[path] = Check(level="error", code="unreadable", title=str(error))
        advance(1)
    bodies = {file for recording in recordings for file in recording.body_files}
    # An empty body passes for a cassette that was cut short.
    recordings = [each for each in recordings if each.exchanges or os.path.realpath(each.path) not in bodies]
    checks = [check for path, check in complaints.items() if os.path.realpath(path) not in bodies]
    if not recordings:
        errors = [check.title for check in checks if check.level == "error"]
        raise InputError("\n".join(errors) or f"{', '.join(map(str, named))}: no recording was found there.")
    return recordings, checks


def open_model(paths: Sequence[Path], config: Config) -> "Library":
    from retrytrap.run.model import library_of

    recordings, checks = open_all(paths, config)
    if unreadable := [check.title for check in checks if check.level == "error"]:
        raise InputError("\n".join(unreadable))
    if not (library := library_of(recordings, config)).answers:
        raise InputError(
            f"{', '.join(map(str, paths))}: no answer of a language model is recorded there. Record a clean run with"
            " the real model: retrytrap run SCENARIO --cassette model.cassette -- COMMAND."
        )
    return library


def _config(path: File | None) -> Config:
    return load_config(Path(path) if path else None)
