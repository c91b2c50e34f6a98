"""Makes anew what a new process would: a random id or a time that the app takes on import, `hash()` and the process id.

A key that is made from one of these would otherwise look stable.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pytest

_DIFFERS = r"\b(?:uuid[147]|token_\w+|urandom|random\w*|randint|randrange|getrandbits|time|time_ns|now|utcnow|getpid)\("
_HIGHEST_PID = 2**22


class _Made(NamedTuple):
    """An expression that is evaluated on import."""

    path: tuple[str, ...]  # from its module to the class, instance or function that keeps its value
    name: str  # of the attribute or the parameter
    expression: ast.expr


class FreshValues:
    def __init__(self) -> None:
        self._patch, self._restarts = pytest.MonkeyPatch(), 0

    def undo(self) -> None:
        self._patch.undo()

    def renew(self, modules: list[Any]) -> None:
        self._restarts += 1
        for module in modules:
            names = vars(module)
            found, hashes = _read(names.get("__file__", ""))
            for made in found:
                # It may need a name that only its own scope had.
                with contextlib.suppress(NameError, AttributeError, TypeError, ValueError):
                    self._renew(made, module, modules)
            if hashes and "hash" not in names and not os.environ.get("PYTHONHASHSEED", "").isdigit():
                self._patch.setitem(names, "hash", functools.partial(_salted_hash, self._restarts))

    def _renew(self, made: _Made, module: Any, modules: list[Any]) -> None:
        owner, name = functools.reduce(inspect.getattr_static, made.path, module), made.name

        def new(old: object) -> object:
            if type(old) not in (int, float, str, bytes) and type(old).__module__ not in ("uuid", "datetime"):
                raise TypeError
            return eval(
                compile(ast.Expression(made.expression), "<restart>", "eval"), vars(module), {"self": owner}
            )

        if owner is module:  # other modules may have imported it
            old, value = vars(module).get(name), new(vars(module).get(name))
            for each in (each for each in modules if vars(each).get(name) is old):
                self._patch.setitem(vars(each), name, value)
        elif name in vars(owner):
            self._patch.setattr(owner, name, new(vars(owner)[name]))
        elif name in ((function := _function_in(owner)).__kwdefaults__ or ()):
            self._patch.setitem(function.__kwdefaults__, name, new(function.__kwdefaults__[name]))
        else:
            defaults, code = list(function.__defaults__), function.__code__
            place = code.co_varnames.index(name) - code.co_argcount
            defaults[place] = new(defaults[place])
            self._patch.setattr(function, "__defaults__", tuple(defaults))

    def change_pid(self, is_apps: Callable[[Any], bool]) -> None:
        """Until the next restart, the app is told of an id that no process can have."""
        real, other = os.getpid, _HIGHEST_PID + self._restarts
        self._patch.setattr(os, "getpid", lambda: other if is_apps(sys._getframe(1)) else real())


def _function_in(owner: Any) -> Any:
    """It may be decorated, or a method."""
    function = inspect.unwrap(getattr(owner, "__func__", owner))
    return getattr(function, "__func__", function)


def text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


@functools.cache
def _read(path: str) -> tuple[list[_Made], bool]:
    """What the module makes anew in each process, and whether it calls `hash`."""
    text = text_of(path)
    try:
        statements = ast.parse(text).body if re.search(_DIFFERS, text) else []
    except (SyntaxError, ValueError):
        statements = []
    found = [each for each in _made_in(statements, ()) if re.search(_DIFFERS, ast.unparse(each.expression))]
    return found, bool(re.search(r"(?<![\w.])hash\(", text))


def _made_in(statements: list[ast.stmt], path: tuple[str, ...]) -> Iterator[_Made]:
    constructors = {
        each.name: method.body
        for each in statements
        if isinstance(each, ast.ClassDef)
        for method in each.body
        if isinstance(method, ast.FunctionDef) and method.name == "__init__"
    }
    for each in statements:
        if isinstance(each, ast.ClassDef):
            yield from _made_in(each.body, (*path, each.name))
        elif isinstance(each, (ast.FunctionDef, ast.AsyncFunctionDef)):
            args = each.args
            positional = zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults))
            for parameter, default in (*positional, *zip(args.kwonlyargs, args.kw_defaults)):
                if default:
                    yield _Made((*path, each.name), parameter.arg, default)
    for name, value in _assignments(statements):
        yield _Made(path, name, value)
        for attribute, given in _assignments(
            constructors.get(ast.unparse(getattr(value, "func", value)), [])
        ):
            yield _Made((*path, name), attribute.removeprefix("self."), given)


def _assignments(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    for each in statements:
        if isinstance(each, (ast.Assign, ast.AnnAssign)) and each.value:
            yield ast.unparse(each.targets[0] if isinstance(each, ast.Assign) else each.target), each.value


def _salted_hash(salt: int, value: object) -> int:
    """Python hashes text differently in each process. An object's own hash must stay, or sets would lose it."""
    has_text = any(
        isinstance(each, (str, bytes)) for each in (value if isinstance(value, tuple) else [value])
    )
    return hash((salt, value) if has_text and sys._getframe(1).f_code.co_name != "__hash__" else value)
