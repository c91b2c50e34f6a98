"""Gives a job under Django's test transaction what it has in production, and finds out whether copies can share it.

In production a job begins in autocommit. So here too a failed statement spoils nothing, and on-commit hooks run when
the job's outermost `atomic` block ends. A kill rolls back whatever block it interrupts.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pytest

from .kill import Killed


class _Base(NamedTuple):
    """A connection as the test handed it to the job."""

    depth: int
    hooks: int
    needs_rollback: bool


def is_in_use() -> bool:
    return "django.db.models" in sys.modules and bool(sys.modules["django.conf"].settings.configured)


class DjangoRows:
    def __init__(self, before_statement: Callable[[str], None]) -> None:
        self._db: Any = sys.modules["django.db"]
        self._transaction: Any = sys.modules["django.db.transaction"]
        self._before_statement = before_statement
        self._bases = {
            each: _Base(_depth(each), len(each.run_on_commit), each.needs_rollback)
            for each in self._db.connections.all()
        }
        is_in_transaction = any(base.depth for base in self._bases.values())
        self.why_not_shared: tuple[str, ...] = ("copies/transaction",) * is_in_transaction

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._watching_statements(), pytest.MonkeyPatch.context() as patch:
            self._notice_row_locks(patch)
            self._imitate_autocommit(patch)
            yield

    @contextlib.contextmanager
    def in_own_thread(self) -> Iterator[None]:
        """For a copy of the job. Django gives each thread connections of its own."""
        try:
            with self._watching_statements():
                yield
        finally:
            self._db.connections.close_all()

    def after_kill(self) -> None:
        """`atomic` has rolled back already, unless it needed the app's own code for that."""
        for connection, base in self._bases.items():
            for _ in range(_depth(connection) - base.depth):
                self._transaction.atomic(connection.alias).__exit__(Killed, None, None)
            if connection.needs_rollback and not base.needs_rollback:
                connection.needs_rollback = False
            del connection.run_on_commit[base.hooks :]

    def reload(self, values: list[Any]) -> None:
        """A queue would fetch a row again, and not hand over the instance that the last call has changed."""
        under_a_loop = sys.modules["django.core.exceptions"].SynchronousOnlyOperation
        for value in values:
            if issubclass(type(value), self._db.models.Model) and value.pk is not None:
                with contextlib.suppress(value.DoesNotExist, under_a_loop):
                    value.refresh_from_db()

    @contextlib.contextmanager
    def _watching_statements(self) -> Iterator[None]:
        def watch(execute: Any, statement: object, *args: Any) -> Any:
            self._before_statement(str(statement))
            return execute(statement, *args)

        with contextlib.ExitStack() as stack:
            for connection in self._db.connections.all():
                stack.enter_context(connection.execute_wrapper(watch))
            yield

    def _notice_row_locks(self, patch: pytest.MonkeyPatch) -> None:
        lock_rows = self._db.models.QuerySet.select_for_update

        @functools.wraps(lock_rows)
        def select_for_update(rows: Any, *args: Any, **kwargs: Any) -> Any:
            if self._db.connections[rows.db].vendor == "sqlite":
                self.why_not_shared = self.why_not_shared or ("copies/row-locks",)
            return lock_rows(rows, *args, **kwargs)

        patch.setattr(self._db.models.QuerySet, "select_for_update", select_for_update)

    def _imitate_autocommit(self, patch: pytest.MonkeyPatch) -> None:
        transaction = self._transaction
        enter, leave = transaction.Atomic.__enter__, transaction.Atomic.__exit__
        unprotected = transaction.mark_for_rollback_on_error
        wrapper = sys.modules["django.db.backends.base.base"].BaseDatabaseWrapper
        on_commit = wrapper.on_commit

        def enter_with_savepoint(block: Any) -> None:
            savepoint = block.savepoint
            block.savepoint = savepoint or self._is_at_base(transaction.get_connection(block.using))
            try:
                enter(block)
            finally:
                block.savepoint = savepoint

        def leave_and_commit(block: Any, *error: Any) -> None:
            leave(block, *error)
            if not error[0]:
                self._run_hooks(transaction.get_connection(block.using))

        def protected(using: str | None = None) -> Any:
            is_at_base = self._is_at_base(transaction.get_connection(using))
            return transaction.atomic(using) if is_at_base else unprotected(using)

        def on_commit_or_now(connection: Any, *args: Any, **kwargs: Any) -> None:
            on_commit(connection, *args, **kwargs)
            self._run_hooks(connection)

        patch.setattr(transaction.Atomic, "__enter__", enter_with_savepoint)
        patch.setattr(transaction.Atomic, "__exit__", leave_and_commit)
        patch.setattr(transaction, "mark_for_rollback_on_error", protected)
        patch.setattr(wrapper, "on_commit", on_commit_or_now)

    def _is_at_base(self, connection: Any) -> bool:
        """Whether it is in the test's transaction, and in none of the job's."""
        base = self._bases.get(connection)
        return bool(base and base.depth and _depth(connection) == base.depth)

    def _run_hooks(self, connection: Any) -> None:
        if self._is_at_base(connection):
            older = self._bases[connection].hooks
            hooks, connection.run_on_commit[older:] = connection.run_on_commit[older:], []
            for _, hook, *is_robust in hooks:
                with contextlib.suppress(*[Exception] * any(is_robust)):
                    hook()


def _depth(connection: Any) -> int:
    return int(connection.in_atomic_block) + len(connection.savepoint_ids)
