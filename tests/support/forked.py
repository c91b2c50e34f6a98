"""Runs the command in a process that is forked with its modules loaded, since loading them is most of a short run."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [f"retrytrap.{name}" for name in ("cli", "cli.output", "api", "search.search", "report.terminal")]
)


def run_forked(words, env, timeout):
    """Gives what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_main, args=(words, env, outputs))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(words, timeout)
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main(words, env, outputs):
    from retrytrap.cli import main

    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["retrytrap", *words]
    main(prog_name="retrytrap")
