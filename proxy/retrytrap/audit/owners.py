"""Whose things are: a payment its customer's, a customer's record a person's."""

from array import array
from bisect import bisect_right
from functools import cached_property

from retrytrap.providers.answers import Owned


class Owners:
    """Holds hashes in arrays, which take a sixth of the memory of a dict. Add all before you ask."""

    def __init__(self) -> None:
        self._names, self._owners = array("q"), array("q")

    def add(self, world: str, owned: Owned) -> None:
        self._names.append(hash((world, owned.name)))
        self._owners.append(hash((world, owned.owner)))

    def of(self, *ids: int) -> int:
        """The latest owner of the first that has one, or 0."""
        names, owners = self._sorted
        for id in ids if names else ():
            if names[(index := bisect_right(names, id) - 1)] == id:
                return owners[index]
        return 0

    @cached_property
    def _sorted(self) -> tuple["array[int]", "array[int]"]:
        order = sorted(range(len(self._names)), key=self._names.__getitem__)
        return array("q", map(self._names.__getitem__, order)), array(
            "q", map(self._owners.__getitem__, order)
        )
