"""The databases that a job shares with its test: what a failed call loses, and whether two copies can share them.

A SQLAlchemy session or a plain connection may hold rows that the fixtures have not committed, so it goes back only to a
savepoint. django_rows.py has Django's part.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

import pytest

from . import django_rows
from .kill import Killer

_SAVEPOINT = "retrytrap_call"


class Databases:
    """It serves one trial's job. `values` are those that the job can reach: its arguments, and the app's variables."""

    def __init__(self, values: list[Any], state: Any, killer: Killer) -> None:
        self.why_not_shared: tuple[str, ...] = ()
        self._state, self._killer = state, killer  # `state` is the shim of that name
        self.django = django_rows.DjangoRows(self._before_statement) if django_rows.is_in_use() else None
        self._connections = [each for each in values if _is_connection(cast(Any, type(each)))]
        self._sessions = _live_sessions()
        self._marks: dict[Any, Any] = {}  # each session's savepoint
        self._new_connections: set[int] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._state.HAS_USED_MEMORY = False
        if self._connections:
            self.why_not_shared = "copies/connection", "database connection"
        with contextlib.ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            if self.django:
                stack.enter_context(self.django.watching())
            if "sqlalchemy.orm" in sys.modules:
                self._watch_sqlalchemy(stack, patch)
            yield
        self.why_not_shared = self.why_not_shared or (self.django.why_not_shared if self.django else ())
        if self._state.HAS_USED_MEMORY:
            self.why_not_shared = ("copies/memory",)

    async def begin_call(self) -> None:
        for connection in self._connections:
            if _is_in_transaction(connection):
                _execute(connection, f"SAVEPOINT {_SAVEPOINT}")
        for session in self._sessions:
            if session.in_transaction() and getattr(session, "future", True):
                await _with(session, functools.partial(self._mark, session))

    async def roll_back(self, *, was_killed: bool) -> None:
        """A killed job's own sessions are closed too, since its `finally` blocks have not run."""
        if self.django and was_killed:
            self.django.after_kill()
        for connection in self._connections:
            if _is_in_transaction(connection) and not _execute(connection, f"ROLLBACK TO {_SAVEPOINT}"):
                connection.rollback()  # the job has committed since
        for session in _live_sessions():
            if session in self._sessions and session.in_transaction():
                await _with(session, functools.partial(_roll_back, session))
            elif was_killed and session.in_transaction():
                await _with(session, session.close)

    def _mark(self, session: Any) -> None:
        self._marks[session] = session.begin_nested()

    def _before_statement(self, text: str) -> None:
        if text.lstrip()[:6].upper() in ("INSERT", "UPDATE", "DELETE"):
            self._killer.check()
        self._state.before_statement(text)

    def _watch_sqlalchemy(self, stack: contextlib.ExitStack[Any], patch: pytest.MonkeyPatch) -> None:
        sqlalchemy = sys.modules["sqlalchemy"]

        def on_connect(connection: Any, *args: Any) -> None:
            self._new_connections.add(id(connection))

        def on_begin(session: Any, *args: Any) -> None:
            if session in self._sessions:
                self.why_not_shared = "copies/connection", "SQLAlchemy session"

        def on_execute(connection: Any, clause: Any, *args: Any) -> None:
            if connection.dialect.name == "sqlite" and getattr(clause, "_for_update_arg", None) is not None:
                self.why_not_shared = ("copies/row-locks",)
            has_one = isinstance(connection.engine.pool, sqlalchemy.pool.StaticPool)
            if has_one or id(connection) not in self._new_connections:
                self.why_not_shared = "copies/connection", "database connection"

        for target, name, listener in (
            (sqlalchemy.engine.Engine, "engine_connect", on_connect),
            (sqlalchemy.engine.Engine, "before_execute", on_execute),
            (
                sqlalchemy.engine.Engine,
                "before_cursor_execute",
                lambda *args: self._before_statement(args[2]),
            ),
            (sqlalchemy.orm.Session, "after_begin", on_begin),
        ):
            sqlalchemy.event.listen(target, name, listener)
            stack.callback(sqlalchemy.event.remove, target, name, listener)
        for session in self._sessions:
            patch.setattr(session, "rollback", functools.partial(self._roll_back_to_mark, session))
            # Otherwise a rollback after the job's commit would undo the whole of the test's transaction.
            if getattr(session, "join_transaction_mode", "") in ("conditional_savepoint", "rollback_only"):
                patch.setattr(session, "join_transaction_mode", "create_savepoint")

    def _roll_back_to_mark(self, session: Any) -> None:
        """Takes the place of a session's `rollback`, which would lose the fixtures' rows too."""
        transaction, mark = session.get_nested_transaction(), self._marks.get(session)
        while transaction and transaction is not mark:
            transaction = transaction.parent
        if transaction:
            transaction.rollback()
            self._mark(session)
        else:
            type(session).rollback(session)


def _roll_back(session: Any) -> None:
    """An async session cannot load an expired attribute by itself, and the job's arguments may have some."""
    session.rollback()
    for row in list(session) if _is_async(session) else ():
        if expired := sys.modules["sqlalchemy"].inspect(row).expired_attributes:
            with contextlib.suppress(sys.modules["sqlalchemy"].exc.InvalidRequestError):  # it is gone
                session.refresh(row, list(expired))


def _live_sessions() -> list[Any]:
    module = sys.modules.get("sqlalchemy.orm.session")
    return list(module._sessions.values()) if module else []


def _is_async(session: Any) -> bool:
    module = sys.modules.get("sqlalchemy.ext.asyncio")
    return bool(module and module.async_session(session))


async def _with(session: Any, action: Callable[[], None]) -> None:
    if not _is_async(session):
        return action()
    await asyncio.sleep(0)  # asks for an event loop
    await sys.modules["sqlalchemy.util"].greenlet_spawn(action)


@functools.cache
def _is_connection(kind: type) -> bool:
    """Whether it is a connection of the DB-API, or of SQLAlchemy's Core."""
    methods = {name for base in kind.__mro__ for name in vars(base)}
    is_sync = "__aenter__" not in methods and not kind.__module__.startswith("django.")
    return (
        is_sync
        and {"commit", "rollback"} <= methods
        and not methods.isdisjoint(("cursor", "exec_driver_sql"))
    )


def _is_in_transaction(connection: Any) -> bool:
    """If its driver does not say, it may be."""
    try:
        state = getattr(connection, "in_transaction", None)
        if state is None:
            state = getattr(getattr(connection, "info", None), "transaction_status", True)
        return bool(state() if callable(state) else state) and not getattr(connection, "closed", False)
    except Exception:  # it is closed
        return False


def _execute(connection: Any, statement: str) -> bool:
    try:
        (getattr(connection, "exec_driver_sql", None) or connection.cursor().execute)(statement)
    except Exception:  # each driver has errors of its own
        return False
    return True
