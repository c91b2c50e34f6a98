"""Serves one pytest process: runs each search that a test asks for, and gives it the report."""

import asyncio
import contextlib
import json
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retrytrap.cassette.names import new_name
from retrytrap.config.load import load_config
from retrytrap.model.errors import InputError
from retrytrap.model.results import Report
from retrytrap.pytest_server.markers import search_of
from retrytrap.pytest_server.process import PytestProcess, Said, encoded, open_process
from retrytrap.pytest_server.workload import JobWorkload, NotRunnable
from retrytrap.report.remarks import check_of
from retrytrap.report.search import describe, report_of_search
from retrytrap.report.terminal import as_text, checks_as_text
from retrytrap.report.text import safe_lines
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.scenario.load import load_scenario
from retrytrap.search.folder import search_folder
from retrytrap.search.runner import TrialRunner
from retrytrap.search.search import Search
from retrytrap.search.settings import Settings

LONGEST_MESSAGE = 2**24


@dataclass(frozen=True)
class Defaults:
    """What the command line says of every search."""

    options: Options
    settings: Settings = field(default_factory=Settings)
    verbose: bool = False
    command: Sequence[str] = ()  # the whole of it. It is empty if pytest started us


async def serve(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, given: Defaults | None = None
) -> None:
    """Returns when the process has ended."""
    try:
        pid = json.loads(await reader.readline())["pid"]
        defaults = given or Defaults(Options(config=load_config(None), repeats=True, in_test=True))
        async with open_process(pid, writer, defaults.options) as process:
            await _listen(reader, process, defaults)
    except Exception as error:
        writer.write(encoded("exit", text=_words_of(error, Options())))
    finally:
        writer.close()


async def _listen(reader: asyncio.StreamReader, process: PytestProcess, defaults: Defaults) -> None:
    searches: list[asyncio.Task[None]] = []

    async def stop() -> None:
        process.forget_job()
        if running := [each for each in searches if each.cancel()]:
            await asyncio.wait(running)

    try:
        with contextlib.suppress(ConnectionError):
            while line := await reader.readline():
                if (said := json.loads(line))["did"] == "ask":
                    searches[:] = [asyncio.create_task(_answer(said, process, defaults))]
                elif said["did"] == "stop":
                    await stop()
                    process.tell("stop")
                else:
                    await process.hear(said)
    finally:
        await stop()


async def _answer(asked: Said, process: PytestProcess, defaults: Defaults) -> None:
    try:
        report = await _report(asked, process, defaults)
        process.tell("report", result=report.result, text=as_text(report, verbose=defaults.verbose))
    except NotRunnable as error:
        process.tell("report", result="not-runnable", text=checks_as_text(map(check_of, error.obstacles)))
    except Exception as error:
        process.tell("report", result="error", text=_words_of(error, defaults.options))


def _words_of(error: Exception, options: Options) -> str:
    text = str(error)
    if not isinstance(error, InputError | OSError):
        text = f"internal error. This is a bug in retrytrap, so please report it.\n{traceback.format_exc()}"
    return "retrytrap: " + "\n  ".join(safe_lines(options.redactor().text(text)))


async def _report(asked: Said, process: PytestProcess, defaults: Defaults) -> Report:
    process.take_guard(asked["unguarded"])
    scenario, options, settings = search_of(
        Path(asked["folder"]), defaults.options, defaults.settings, *asked["args"], **asked["kwargs"]
    )
    process.listeners.routes.hosts = routes_of(options, set()).hosts
    command = list(defaults.command or asked["command"])[::-1]
    for selector in (each for each in asked["selectors"] if each in command):
        command.remove(selector)
    workload = JobWorkload([*command[::-1], asked["test"]], options, process=process, test=asked["test"])
    with search_folder(new_name(asked["name"]), asked["test"], resume=False) as folder:
        runner = TrialRunner(workload, settings, folder, options.config, options.accepted)
        try:
            if asked["trial"]:
                return await _reproduce(runner, asked["trial"])
            searched = await Search(runner, describe, lambda *_: None).run(scenario)
            report = report_of_search(searched, can_resume=False)
        except (NotRunnable, InputError, asyncio.CancelledError):
            shutil.rmtree(folder)
            raise
        if report.result == "pass" and not any(check.steps for check in report.checks):
            shutil.rmtree(folder)
        return report


async def _reproduce(runner: TrialRunner, path: str) -> Report:
    scenario, verdicts = load_scenario(path, runner.config), []
    for number in range(scenario.runs):
        verdicts.append((await runner.run(f"run-{number + 1}", scenario)).verdict)
        if scenario.stop_on_failure and verdicts[-1].result == "fail":
            break
    return report_of_runs(verdicts, are_repeats=scenario.runs > 1)
