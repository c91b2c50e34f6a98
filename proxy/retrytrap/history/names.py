"""Which names are of one target, and whose things are.

A refund may name its charge, and its retry that charge's PaymentIntent. A payment belongs to its customer, and a
customer's record to a person.
"""

from array import array
from bisect import bisect_right
from functools import cached_property

from retrytrap.providers.answers import FINGERPRINT, Owned


class DisjointSets:
    """Union-find over hashes, which take a third of the memory that ids would."""

    def __init__(self) -> None:
        self.parents: dict[int, int] = {}

    def find(self, item: int) -> int:
        parents, root = self.parents, item
        while root in parents:
            root = parents[root]
        while item != root:
            parents[item], item = root, parents[item]
        return root

    def join(self, item: int, other: int) -> None:
        """The root of `other` stays the root."""
        item, other = self.find(item), self.find(other)
        if item != other:
            self.parents[item] = other


class Aliases:
    def __init__(self) -> None:
        self._names = DisjointSets()
        self._fingerprints: set[int] = set()

    def target_id(self, world: str, name: str | None) -> int:
        """A number that is equal for all the names of one target."""
        return self._names.find(hash((world, name)))

    def has_alias(self, world: str, name: str) -> bool:
        """Whether the target goes by another name than this."""
        return hash((world, name)) in self._names.parents

    def is_fingerprint(self, target_id: int) -> bool:
        return target_id in self._fingerprints

    def link(self, world: str, names: list[str]) -> None:
        """The target then goes by the last name, or by its fingerprint. Two fingerprints are never joined."""
        if not names:
            return
        last, find = hash((world, names[-1])), self._names.find
        if names[-1].startswith(FINGERPRINT):
            self._fingerprints.add(last)
        for name in names[:-1]:
            if (root := find(hash((world, name)))) == last:
                continue
            if root not in self._fingerprints:
                self._names.join(root, last)
            elif find(last) not in self._fingerprints:
                self._names.join(last, root)


class Owners:
    """Holds hashes in arrays, which take a sixth of the memory of a dict. Every `add` must precede the first `of`."""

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
