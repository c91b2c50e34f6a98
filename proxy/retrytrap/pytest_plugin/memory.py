"""What the app keeps in its modules, which a restart loses and two workers do not share.

A module cannot be imported again, since fixtures hold its classes. So we put back what a job can have changed: plain
values, and containers and caches that were empty. One that fixtures have filled stands in for a database, and stays.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import copy
import functools
import os
import queue
import re
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

from .fresh import FreshValues, text_of

_PLAIN = (type(None), bool, int, float, str)
_CONTAINERS = (
    dict,
    set,
    list,
    collections.defaultdict,
    collections.OrderedDict,
    collections.deque,
    collections.Counter,
)
_CODE = (type, types.FunctionType, types.ModuleType, property, classmethod, staticmethod)
_CACHE = type(functools.lru_cache(id))
_LOCKS: dict[type, Callable[[int], object]] = {
    type(threading.Lock()): threading.Semaphore,
    type(threading.RLock()): threading.Semaphore,
    asyncio.Lock: asyncio.Semaphore,
}
# Each, and the attribute that has what is free.
_POOLS = {
    threading.Semaphore: "_value",
    asyncio.Semaphore: "_value",
    queue.Queue: "queue",
    asyncio.Queue: "_queue",
}


class Variable(NamedTuple):
    owner: Any  # a module of the app's, or one of its classes, or an instance of one
    name: str
    value: Any

    @property
    def now(self) -> Any:
        return _namespace(self.owner).get(self.name, self.value)

    def __str__(self) -> str:
        return f"{getattr(self.owner, '__name__', type(self.owner).__name__)}.{self.name}"


def is_test_file(path: str) -> bool:
    folder, name = os.path.split(path)
    is_named = name == "conftest.py" or name.startswith("test_") or name.endswith(("_test.py", "tests.py"))
    is_in_tests = "tests" in folder.removeprefix(os.getcwd()).split(os.sep)
    return (is_named or is_in_tests) and "-packages" not in folder


@functools.lru_cache(maxsize=1)
def _owners(is_apps_file: Callable[[str], bool], *versions: object) -> list[object]:
    """The app's modules, its classes, and the instances of them that those hold. `versions` say when to look again."""
    files = {
        name: str(_namespace(module).get("__file__") or "<") for name, module in list(sys.modules.items())
    }
    names = {name for name, file in files.items() if is_apps_file(file) and not is_test_file(file)} - {
        "__main__"
    }
    owners = level = {id(sys.modules[name]): sys.modules[name] for name in names}
    for _ in range(2):
        values = (value for owner in level.values() for value in list(_namespace(owner).values()))
        level = {id(each): each for each in values if id(each) not in owners and _module_of(each) in names}
        owners = {**owners, **level}
    return list(owners.values())


def _module_of(value: object) -> str:
    return str(_namespace(value if issubclass(type(value), type) else type(value)).get("__module__"))


def _namespace(owner: object) -> Any:
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return {}


class Memory:
    def __init__(self, sites: Any) -> None:
        """Takes note of the app's variables, as a new process would have them. `sites` is the shim of that name."""
        owners = _owners(sites.is_users_file, len(sys.modules), sites.INSTALLED_APPS)
        self._modules = [each for each in owners if type(each) is types.ModuleType]
        # Only each value's type is asked for, since a lazy object may do anything when it is touched.
        variables = self.variables = [
            Variable(owner, name, value)
            for owner in owners
            for name, value in list(_namespace(owner).items())
            if not issubclass(type(value), _CODE) and not str(name).startswith("__")
        ]
        self.kept_in = ""  # a container in which the job has left something
        self.fresh = FreshValues()
        self._held: list[tuple[object, str, object]] = []
        self._lost: list[tuple[Variable, Any]] = []  # what restarts have taken from each variable, in order
        self._left: list[tuple[Variable, Any]] = []  # what the job has left in each
        self._plain = [each for each in variables if type(each.value) in _PLAIN]
        self._empty = [each for each in variables if type(each.value) in _CONTAINERS and not each.value]
        caches = (each.value for each in variables if type(each.value) is _CACHE)
        self._caches = [each for each in caches if not each.cache_info().currsize]
        self._locks = [each for each in variables if type(each.value) in _LOCKS]
        self._free = [each.value for each in self._locks if not getattr(each.value, "locked", bool)()]

    def restart(self) -> None:
        self.fresh.undo()
        for each in self._changed():
            if not _is_only_a_log(each):
                self._lost.append((each, copy.copy(each.now)))
                self._put_back(each)
        self._clear_caches_and_locks()
        self.fresh.renew(self._modules)

    def begin_call(self) -> None:
        self._held = [
            (each.value, name, copy.copy(vars(each.value)[name]))
            for each in self.variables
            for kind, name in _POOLS.items()
            if issubclass(type(each.value), kind)
        ]

    def release_what_it_held(self) -> None:
        """A killed call has not given back what it took from a semaphore or a pool, so the next would hang."""
        for pool, name, before in self._held:
            setattr(pool, name, before)

    def end_job(self) -> None:
        """The test gets to see what any of the calls has left, since it may check a ledger there."""
        self.fresh.undo()
        for each, lost in reversed(self._lost):
            if type(lost) in _PLAIN:
                _set(each.owner, each.name, lost if each.now is each.value else each.now)
            elif isinstance(lost, (dict, set)):
                each.value.update(
                    {k: v for k, v in lost.items() if k not in each.value} if isinstance(lost, dict) else lost
                )
            else:
                merged = [*lost, *(item for item in each.value if item not in lost)]
                each.value.clear()
                each.value.extend(merged)
        self._left = [(each, each.now) for each in self._changed()]
        kept = (each for each, now in self._left if type(now) not in _PLAIN and not _is_only_a_log(each))
        self.kept_in = str(next(kept, ""))

    def end_test(self) -> None:
        """The next trial must not begin with what this job has left, unless a fixture has replaced that."""
        for each, left in self._left:
            if each.now is left:
                self._put_back(each)
        self._clear_caches_and_locks()

    def _changed(self) -> list[Variable]:
        """Functions and classes are put in a container by imports, which do not happen again."""
        filled = (each for each in self._empty if each.value and each.now is each.value)
        return [
            *(each for each in self._plain if each.now is not each.value and type(each.now) in _PLAIN),
            *(
                each
                for each in filled
                if not any(map(callable, getattr(each.value, "values", each.value.copy)()))
            ),
        ]

    def _put_back(self, variable: Variable) -> None:
        if type(variable.value) in _PLAIN:
            _set(*variable)
        else:
            variable.value.clear()

    def _clear_caches_and_locks(self) -> None:
        for cache in self._caches:
            cache.cache_clear()
        for lock in self._free:
            with contextlib.suppress(RuntimeError):  # it is free
                lock.release()

    def unshare_locks(self, patch: pytest.MonkeyPatch) -> None:
        """A lock in one worker's memory does not hold another worker back."""
        for owner, name, lock in self._locks:
            with contextlib.suppress(AttributeError, TypeError):
                patch.setattr(owner, name, _LOCKS[type(lock)](sys.maxsize))


def _is_only_a_log(variable: Variable) -> bool:
    """A list that its module only appends to cannot change what the job does."""
    if type(variable.value) is not list or type(variable.owner) is not types.ModuleType:
        return False
    use = rf"\b{re.escape(variable.name)}\b(?!\.(?:append|extend|clear)\(|(?::[^=\n]*)? =)"
    return not re.search(use, text_of(vars(variable.owner)["__file__"]))


def _set(owner: Any, name: str, value: object) -> None:
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    else:
        _namespace(owner)[name] = value
