"""What the agent's output claims: success, ids and amounts. Its words are compared, but never interpreted."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property

from retrytrap.history.lifecycle import Exit
from retrytrap.providers import DEFAULT_PROVIDER

# Longer output is never a claim, since a scenario could not hold it.
_LONGEST = 100_000
_NUMBER = "<number>"
_VARYING = {
    "<id>": r"\b[a-z]{2,8}_(?:test_)?(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{14,}\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b(?=[A-Za-z]{0,63}\d)[A-Za-z0-9]{16,64}\b|\b[0-9a-f]{16,}\b|(?<![\d.])\b\d{8,9}\b(?!\.\d)",
    "<time>": r"\b\d{4}[-/]\d\d[-/]\d\d|(?<![\d:])\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?Z?"
    r"|\b[12]\d{9}(?:\d{3})?(?:\.\d+)?\b|\b\d{1,9}(?:\.\d{1,20})? ?(?:ms|s|secs?|seconds)\b",
}
_AMOUNT = (
    r"(?<![A-Za-z_0-9.,])(?:[A-Za-z]{1,3})?([0-9]{1,18}(?:[.,'\u00a0\u202f][0-9]{1,3}){0,6})(?![0-9_])"
    r"(?![A-Za-z]{4}|[A-Za-z]+[0-9])"
)
_TOKEN = re.compile(r"<\w+>|\w+|\s+|.")


class Printed:
    """The last 1 MiB of each process's output, redacted, and less colours and Markdown's escapes."""

    def __init__(self, text: str) -> None:
        self.text = without_colours(text).replace("\\_", "_")

    @cached_property
    def ids(self) -> list[str]:
        """Whatever has the prefix of a payment's or a refund's id."""
        pattern = rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])){DEFAULT_PROVIDER.receipt_id}"
        return list(dict.fromkeys(re.findall(pattern, self.text)))

    @cached_property
    def words(self) -> set[str]:
        """Whatever could be an id, with any prefix."""
        words = re.findall(r"[A-Za-z0-9_]+", re.sub(r"\\[nrt]", " ", self.text))
        return {word.strip("_") for word in words} | set(self.ids)

    @cached_property
    def numbers(self) -> set[Decimal]:
        """Every value that a number in the text can have, in either convention: 1,234.50 or 1.234,50."""
        numbers = set()
        for spelled in set(re.findall(_AMOUNT, self.text)):
            spelled = re.sub(r"['\u00a0\u202f]", "", spelled)
            for thousands, point in (",.", ".,"):
                if re.fullmatch(rf"[0-9]+([{thousands}][0-9]{{3}})*([{point}][0-9]+)?", spelled):
                    numbers.add(Decimal(spelled.replace(thousands, "").replace(point, ".")))
        return numbers

    def ids_not_among(self, real: Iterable[str]) -> list[str]:
        """A real id that was cut short, as in a table, counts as that id."""
        claimed = list(filter(DEFAULT_PROVIDER.is_whole_id, self.ids))
        known = sorted(set(real)) if claimed else []

        def is_real(name: str) -> bool:
            index = bisect_left(known, name)
            return index < len(known) and known[index].startswith(name)

        return [name for name in claimed if not is_real(name)]


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)


def claims_success(exit: Exit, success_output: str) -> bool:
    """Whether it exited 0, and printed what it prints when all is done, apart from ids and times."""
    if exit.status != 0 or exit.ended_by or not success_output.strip() or len(exit.output) > 2 * _LONGEST:
        return False
    wanted, printed = (_tokens(text, any_order=True) for text in (success_output, exit.output))
    return len(wanted) == len(printed) and all(
        one == other or (one == _NUMBER and _has_digit(other))
        for one, other in zip(wanted, printed, strict=True)
    )


def ends_like_success(exit: Exit, success_output: str) -> bool:
    """Whether its last line alone claims success, as when an error is logged and the agent goes on."""
    text, wanted = (each.strip().rpartition("\n")[2] for each in (exit.output, success_output))
    return claims_success(exit._replace(output=text), wanted)


def shared_output(exits: Sequence[Exit]) -> str:
    """What these clean runs all printed, with numbers that differ left open. Empty if their words differ."""
    if not exits or any(len(each.output) > _LONGEST for each in exits):
        return ""
    for any_order in False, True:
        columns = zip(*(_tokens(each.output, any_order=any_order) for each in exits), strict=False)
        text = "".join(column[0] if len(set(column)) == 1 else _NUMBER for column in columns)
        if all(claims_success(each, text) for each in exits):
            return text
    return ""


def _tokens(text: str, *, any_order: bool) -> list[str]:
    """Standard output and standard error may reach us in either order."""
    text = without_colours(text)
    for name, pattern in _VARYING.items():
        text = re.sub(pattern, name, text)
    lines = [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    if any_order:
        lines.sort(key=lambda line: [t for t in _TOKEN.findall(line) if t != _NUMBER and not _has_digit(t)])
    return _TOKEN.findall("\n".join(lines))


def _has_digit(token: str) -> bool:
    return any(map(str.isdigit, token))
