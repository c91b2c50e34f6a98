"""Serves one pytest process: runs each search that a test asks for, and gives it the report."""

import asyncio
import json
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retrytrap.agent.seccomp import Guard
from retrytrap.cassette.names import new_name
from retrytrap.model.errors import InputError
from retrytrap.model.results import Report
from retrytrap.pytest_server.markers import search_of
from retrytrap.pytest_server.process import PytestProcess, Said, open_process, variables
from retrytrap.pytest_server.workload import JobWorkload, NotRunnable
from retrytrap.report.search import describe, report_of_search
from retrytrap.report.terminal import as_text
from retrytrap.report.text import safe_lines
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.scenario.load import load_scenario
from retrytrap.search.folder import search_folder
from retrytrap.search.runner import TrialRunner
from retrytrap.search.search import Search
from retrytrap.search.settings import Settings


@dataclass(frozen=True)
class Defaults:
    """What the command line says of every search."""

    options: Options
    settings: Settings = field(default_factory=Settings)
    verbose: bool = False
    command: Sequence[str] = ()  # the whole of it. It is empty if pytest started us


async def serve(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    defaults: Defaults,
    processes: dict[int, PytestProcess],
    guard: Guard | None = None,
) -> None:
    """Returns when the process has ended. Until then, it is in `processes`."""
    pid = json.loads(await reader.readline())["pid"]
    async with open_process(pid, writer, defaults.options, guard) as process:
        processes[pid] = process
        env = await asyncio.to_thread(process.listeners.environment)
        process.tell("go-on", **variables(env), board=str(process.board.folder))
        searches = asyncio.create_task(_answer_searches(process, defaults))
        try:
            while line := await reader.readline():
                await process.hear(json.loads(line))
        except ConnectionError:
            pass
        finally:
            del processes[pid]
            process.on_gone()
            searches.cancel()
            await asyncio.wait([searches])
            writer.close()


async def _answer_searches(process: PytestProcess, defaults: Defaults) -> None:
    while True:
        asked = await process.inbox.get()
        result, text = "error", ""
        try:
            report = await _report(asked, process, defaults)
            result, text = report.result, as_text(report, verbose=defaults.verbose)
        except NotRunnable:
            result = "not-runnable"
        except (InputError, OSError) as error:
            text = "retrytrap: " + "\n  ".join(safe_lines(defaults.options.redactor().text(str(error))))
        except Exception:
            text = (
                f"internal error. This is a bug in retrytrap, so please report it.\n{traceback.format_exc()}"
            )
        process.tell("report", result=result, text=text)


async def _report(asked: Said, process: PytestProcess, defaults: Defaults) -> Report:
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
            report = report_of_search(await Search(runner, describe, lambda *_: None).run(scenario))
        except (NotRunnable, InputError):
            shutil.rmtree(folder)
            raise
        if report.result == "pass":
            shutil.rmtree(folder)
        return report


async def _reproduce(runner: TrialRunner, path: str) -> Report:
    scenario, verdicts = load_scenario(path, runner.config), []
    for number in range(scenario.runs):
        verdicts.append((await runner.run(f"run-{number + 1}", scenario)).verdict)
        if scenario.stop_on_failure and verdicts[-1].result == "fail":
            break
    return report_of_runs(verdicts, are_repeats=scenario.runs > 1)
