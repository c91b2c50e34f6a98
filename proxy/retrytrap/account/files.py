"""Reads several files as one account."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from retrytrap.account.documents import Documents, is_document
from retrytrap.account.tables import ExportFile, layout_of
from retrytrap.formats.files import open_text
from retrytrap.model.account import MOVED, UNDONE, AccountHistory, Gap, MoneyObject
from retrytrap.model.errors import InputError

_HEAD = 2**16


def _head(path: Path) -> str:
    with open_text(path) as file:
        return file.read(_HEAD)


def is_export(path: Path) -> bool:
    try:
        # A pipe can be read only once.
        return path.is_file() and (is_document(path, head := _head(path)) or layout_of(head) is not None)
    except InputError:
        return False  # the reader of recordings says what is wrong with it


def read_exports(paths: Iterable[Path], account: AccountHistory) -> None:
    """A file that cannot be read becomes a gap, so that it hides no other file's findings."""
    documents, takebacks, names = Documents(account), [], []
    for path in paths:
        try:
            if layout := layout_of(_head(path)):
                takebacks += ExportFile(path, layout).read_into(account)
            else:
                documents.read(path)
            names.append(str(path))
        except InputError as error:
            account.gaps.append(Gap("unreadable", str(error)))
    account.files += names
    _drop_entries_of_known_objects(account)
    _take_back(takebacks, account)
    account.gaps += (Gap("unlisted/pages", name) for name in documents.cut_short)
    objects = account.objects.values()
    if names and not objects:
        account.gaps.append(Gap("unlisted/all", names))
    elif names and not any(each.operation == "refund" for each in objects):
        refunded = sum(
            each.operation == "payment" and each.state == MOVED and each.returned > 0 for each in objects
        )
        if refunded or any(each.operation == "payment" for each in objects):
            account.gaps.append(Gap("unlisted/refunds" if refunded else "unlisted/no-refunds", refunded))


def _drop_entries_of_known_objects(account: AccountHistory) -> None:
    """A balance report may know an object only by its balance transaction."""
    if entries := {hash(id): id for id in account.objects if id.startswith("txn_")}:
        for known in entries.keys() & account.entries:
            del account.objects[entries[known]]


def _take_back(takebacks: list[MoneyObject], account: AccountHistory) -> None:
    """Each undoes the last equal object before it that is known only by its balance transaction."""
    equal: defaultdict[object, list[MoneyObject]] = defaultdict(list)
    nameless = [each for each in account.objects.values() if each.id.startswith("txn_")] if takebacks else []
    for each in sorted(
        [*nameless, *{each.id: each for each in takebacks}.values()], key=lambda each: each.created
    ):
        earlier = equal[each.operation, each.party, each.amount, each.currency]
        if each.state != UNDONE:
            earlier.append(each)
        elif earlier:
            earlier.pop().state = UNDONE
