"""Calls a test's job as often as retrytrap says: again after a failure or a kill, twice, or in two copies at once."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import copy
import functools
import inspect
import os
import re
import signal
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from .databases import Databases
from .kill import Killed, Killer, frames_from, running_loop
from .link import Link, hang_up
from .memory import Memory, is_test_file
from .mocks import Mocks

if TYPE_CHECKING:
    from retrytrap.model.results import Report

_LONGEST_OUTPUT = 20_000
_POLL_SECONDS = 0.01
_BURIAL_SECONDS = 5.0


class Trial:
    """One run of a test in a search."""

    @property
    def id(self) -> str:
        """Its name, if the marker names a command."""
        return ""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls the job, as often as this trial has it called, and gives its result. Await it in an async test."""
        __tracebackhide__ = True
        pytest.fail("this marker names a command, so use `trial.run(tmp_path)`.", pytrace=False)

    def run(self, folder: Path) -> Report:
        """Runs the marker's command, and fails the test unless that was safe."""
        __tracebackhide__ = True
        pytest.fail("this marker names no command, so use `trial.call(function, *args)`.", pytrace=False)


@dataclass
class Learned:
    """What the trials of one search share."""

    mocks: list[str] | None = None
    why_no_copies: tuple[str, ...] = ()
    needs_loop: bool = False  # the job is a coroutine, on the test's own event loop
    has_pid_in_key: bool = False
    error: str = ""  # the traceback of the first call, if that failed


class _Return(NamedTuple):
    value: Any
    has_written: bool


@dataclass
class JobTrial(Trial):
    _link: Link
    _learned: Learned
    _is_in_lockstep: bool = False
    has_begun: bool = False
    is_mid_job: bool = False
    has_ended: bool = False
    _returns: list[_Return] = field(default_factory=list)
    _writers: set[object] = field(default_factory=set)  # the threads and tasks that have sent a write
    _is_inside: bool = False  # the main thread runs the job, and not code of ours
    _memory: Memory | None = None

    def __post_init__(self) -> None:
        self._killer = Killer(self._link.sites.is_users)

    def __repr__(self) -> str:
        return "<trial>"

    @property
    def has_finished(self) -> bool:
        return self.has_ended and bool(self._returns)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self.has_begun or not callable(function):
            pytest.fail(
                "use `trial.call` once in each test, and write `trial.call(job, order)`, not `trial.call(job(order))`.",
                pytrace=False,
            )
        self.has_begun = True
        return _drive(self._serve(functools.partial(function, *args, **kwargs), running_loop() is not None))

    def end_test(self) -> None:
        self._killer.close()
        if self._memory:
            self._memory.end_test()

    async def _serve(self, job: functools.partial[Any], is_async_test: bool) -> Any:
        link, learned = self._link, self._learned
        if is_async_test and (learned.needs_loop or inspect.iscoroutinefunction(job)):
            await asyncio.sleep(0)  # so that nothing begins unless the test awaits it
        self.is_mid_job = True
        told = link.ask("reach-job")
        if told["do"] == "prepare":
            hang_up(told["stale"])
            memory = self._memory = Memory(link.sites)
            variables = memory.variables
            mocks = Mocks(variables) if learned.mocks is None else None
            databases = Databases(
                [*_reach_of(job), *(each.value for each in variables)], link.state, self._killer
            )
            with self._as_a_job(), databases.watching():
                if told["copies"] > 1:
                    with pytest.MonkeyPatch.context() as patch:
                        memory.unshare_locks(patch)
                        await self._serve_copies(job, databases, told["copies"])
                told = await self._serve_in_turn(job, databases, memory, is_async_test)
            memory.end_job()
            learned.mocks = mocks.in_the_way() if mocks else learned.mocks
            learned.why_no_copies = learned.why_no_copies or databases.why_not_shared
        self.is_mid_job, self.has_ended = False, True
        if not self._returns:
            pytest.skip("the job did not finish in this trial")
        # Of two runs that both succeed, the one that did the work has the result that the test expects.
        return max(reversed(self._returns), key=lambda each: each.has_written and told["was_repeated"]).value

    def why_no_copies(self) -> tuple[str, ...]:
        kept_in = self._memory and self._memory.kept_in
        return self._learned.why_no_copies or (("copies/module", kept_in) if kept_in else ())

    async def _serve_in_turn(
        self, job: functools.partial[Any], databases: Databases, memory: Memory, is_async_test: bool
    ) -> dict[str, Any]:
        link, killer = self._link, self._killer
        while (told := link.hear())["do"] == "call":
            if told["call"]:
                memory.restart()
                if self._learned.has_pid_in_key:
                    memory.fresh.change_pid(link.sites.is_users)
                if databases.django:
                    databases.django.reload(_reach_of(job))
            await databases.begin_call()
            killer.begin_call()
            memory.begin_call()
            self._writers.clear()
            status, output = await self._call(job, is_async_test)
            if not killer.is_dead:
                await self._until_its_work_has_ended()
            if was_killed := killer.is_dead:
                await self._bury()
                memory.release_what_it_held()
            if status:
                await databases.roll_back(was_killed=was_killed)
            link.say("end-call", call=told["call"], status=status, output=output)
        return told

    async def _call(
        self, job: Callable[[], Any], is_async_test: bool, copy: object = None
    ) -> tuple[int, str]:
        """Gives an exit status and an output, as a process would."""
        try:
            try:
                self._is_inside = copy is None
                value = job()
            finally:
                self._is_inside = False
            if inspect.isawaitable(value):
                self._learned.needs_loop = is_async_test
                await asyncio.sleep(0)  # asks for an event loop
                if not (copy or is_async_test):
                    self._killer.spare_tasks()
                value = await (value if copy else asyncio.ensure_future(value))
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            if self._killer.is_dead:
                return -signal.SIGKILL, ""
            if not (isinstance(error, SystemExit) and not error.code):
                frames = error.__traceback__ and error.__traceback__.tb_next
                output = "".join(traceback.format_exception(type(error), error, frames))[-_LONGEST_OUTPUT:]
                self._learned.error = self._learned.error or output * (self._learned.mocks is None)
                return 1, output
            value = None
        if self._killer.is_dead:
            return -signal.SIGKILL, ""
        self._returns.append(_Return(value, copy in self._writers if copy else bool(self._writers)))
        return 0, ""

    async def _until_its_work_has_ended(self) -> None:
        """A job may hand its work to a thread or a task, and return."""
        sites, killer = self._link.sites, self._killer

        def is_at_work(thread: threading.Thread) -> bool:
            frames = frames_from(sys._current_frames().get(thread.ident or 0))
            has_work = any(sites.is_users(each) or each.f_code is sites.run_for.__code__ for each in frames)
            return not thread.daemon and (has_work or isinstance(thread, threading.Timer))

        def is_apps(task: asyncio.Task[Any]) -> bool:
            return any(map(sites.is_users, task.get_stack(limit=1)))

        while not killer.is_dead:
            if tasks := list(filter(is_apps, killer.new_tasks())):
                await asyncio.wait(tasks)
            elif any(map(is_at_work, killer.new_threads())):
                self._link.clock.real_sleep(_POLL_SECONDS)
            else:
                return

    async def _bury(self) -> None:
        """Gives the job's other tasks and threads a moment to unwind."""
        killer, clock = self._killer, self._link.clock
        if tasks := killer.new_tasks():
            clock.IS_CONDUCTED = False
            await asyncio.wait(tasks, timeout=_BURIAL_SECONDS)
            clock.IS_CONDUCTED = True
            for task in (each for each in tasks if each.done() and not each.cancelled()):
                task.exception()  # or asyncio would log it
        del tasks
        deadline = clock.real_monotonic() + _BURIAL_SECONDS
        while clock.real_monotonic() < deadline and killer.is_still_unwinding():
            clock.real_sleep(_POLL_SECONDS)
        killer.bury()

    async def _serve_copies(self, job: functools.partial[Any], databases: Databases, copies: int) -> None:
        """Each copy is a task if the job needs the test's event loop, and otherwise a thread."""
        link, needs_loop = self._link, self._learned.needs_loop

        async def call(number: int, identity: Callable[[], object]) -> None:
            status, output = await self._call(_with_own_rows(job) if number else job, needs_loop, identity())
            link.say("end-call", call=number, status=status, output=output)

        def call_in_thread(number: int) -> None:
            with databases.django.in_own_thread() if databases.django else contextlib.nullcontext():
                _drive(call(number, threading.current_thread))

        self._killer.begin_call()
        link.state.IN_LOCKSTEP = self._is_in_lockstep and not needs_loop
        link.state.turns.clear()
        if needs_loop:
            tasks = []
            for _ in range(copies):
                number = (await asyncio.to_thread(link.hear))["call"]
                tasks.append(asyncio.ensure_future(call(number, asyncio.current_task)))
            await asyncio.wait(tasks)
        else:
            threads = []
            for _ in range(copies):
                args = call_in_thread, link.hear()["call"]
                threads.append(
                    threading.Thread(target=contextvars.copy_context().run, args=args, daemon=True)
                )
                threads[-1].start()
            for thread in threads:
                thread.join()
        link.state.IN_LOCKSTEP = False
        if self._killer.is_dead:
            await self._bury()
        elif not self._writers:
            self._learned.why_no_copies = ("copies/thread",)

    @contextlib.contextmanager
    def _as_a_job(self) -> Iterator[None]:
        """Lets retrytrap kill it, and skip its waits. An alarm of the test's, such as its time limit, stands still."""
        link, report = self._link, self._link.sites.report

        def before_request(describe: Callable[[], tuple[str, str, str]]) -> None:
            self._killer.check()
            caller = sys._getframe(2)
            _adopt_installed_app(link.sites, frames_from(caller))
            if (
                self._learned.needs_loop
                and running_loop()
                and not caller.f_code.co_flags & inspect.CO_COROUTINE
            ):
                self._learned.why_no_copies = ("copies/blocking",)
            with contextlib.suppress(Exception):
                method, _, key = describe()
                self._learned.has_pid_in_key |= str(os.getpid()) in re.split(r"[\W_]", key)
                if method not in ("GET", "CONNECT"):
                    self._writers |= {threading.current_thread(), running_loop() and asyncio.current_task()}
            report(describe)

        if abs(time.time() - link.clock.run_time()) > 1:
            link.state.tell("own-clock", "the test's fake clock")
        handler, alarm = signal.signal(signal.SIGUSR2, self._on_kill), signal.setitimer(signal.ITIMER_REAL, 0)
        link.sites.report, link.clock.IS_CONDUCTED = before_request, True
        try:
            yield
        finally:
            self._killer.close()
            link.sites.report, link.clock.IS_CONDUCTED = report, False
            signal.setitimer(signal.ITIMER_REAL, *alarm)
            # A kill may be on its way, and by default the signal would end the process.
            signal.signal(signal.SIGUSR2, handler or (lambda *_: None))

    def _on_kill(self, *_: object) -> None:
        killer, loop = self._killer, running_loop()
        if killer.is_dead:
            return
        is_in_jobs_task = bool(loop) and killer.is_new(asyncio.current_task())
        killer.kill()
        self._link.say("die")
        for task in killer.new_tasks() if loop else ():
            loop.call_soon_threadsafe(task.cancel)  # type: ignore[union-attr]
        if self._is_inside or is_in_jobs_task:
            raise Killed


def _drive(work: Coroutine[Any, Any, Any]) -> Any:
    """Runs it with no event loop until it first yields, since Django refuses to work under one."""
    __tracebackhide__ = True
    try:
        work.send(None)
    except StopIteration as ending:
        return ending.value

    @types.coroutine
    def go_on() -> Generator[Any, Any, Any]:
        return (yield from work)

    async def rest() -> Any:
        return await go_on()

    if running_loop():
        return rest()
    if threading.current_thread() is threading.main_thread():
        return _loop().run_until_complete(rest())
    return asyncio.run(rest())


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """Every trial gets the same, since the app's clients may be bound to the one on which they were first used."""
    return asyncio.new_event_loop()


def _reach_of(job: functools.partial[Any]) -> list[Any]:
    """Its arguments, the object that it is a method of, and what it has closed over."""
    cells = job.func.__closure__ or () if inspect.isfunction(job.func) else ()
    values = [*job.args, *job.keywords.values(), getattr(job.func, "__self__", None)]
    for cell in cells:
        with contextlib.suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    return values


def _with_own_rows(job: functools.partial[Any]) -> functools.partial[Any]:
    """Two workers would each have fetched an instance of their own."""

    def own(value: Any) -> Any:
        return copy.deepcopy(value) if hasattr(type(value), "refresh_from_db") else value

    function = job.func
    if inspect.ismethod(function):
        function = types.MethodType(function.__func__, own(function.__self__))
    return functools.partial(function, *map(own, job.args), **{k: own(v) for k, v in job.keywords.items()})


def _adopt_installed_app(sites: Any, frames: list[types.FrameType]) -> None:
    """If only tests and libraries lead to a request, the package that calls Stripe's SDK is the app under test."""
    modules = [str(each.f_globals.get("__name__")).partition(".")[0] for each in frames]
    if "stripe" not in modules or modules[-1] == "stripe":
        return
    code = frames[len(modules) - modules[::-1].index("stripe")].f_code
    own = [each for each, module in zip(frames, modules) if sites.is_users(each) and module != "__main__"]
    # With no line of the user's at all, the caller may be only a library that lends the SDK a thread.
    is_called_by_tests = bool(own or code.co_flags & inspect.CO_COROUTINE)
    packages, found, name = code.co_filename.partition(f"-packages{os.sep}")
    folder = f"{packages}{found}{name.partition(os.sep)[0]}{os.sep}"
    is_new = found and not folder.startswith((*sites.INSTALLED_APPS, *sites.LIBRARIES))
    if is_new and is_called_by_tests and all(is_test_file(each.f_code.co_filename) for each in own):
        sites.INSTALLED_APPS += (folder,)
