"""Objects that were made again because a search, which lags behind writes, failed to show the first.

Two spare objects are usually no finding, since nothing says that they are for one thing. But a search says which fields
identify that thing, so two objects that both have those values are to review.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from retrytrap.formats.forms import flatten, form_text
from retrytrap.history import History
from retrytrap.history.attempts import Ref
from retrytrap.history.calls import Call
from retrytrap.judge.likeness import rules_out
from retrytrap.judge.repeats import Relation, Repeat
from retrytrap.providers.answers import Sought

_Question = tuple[str, str, Sought]  # with its world and account
_Searches = dict[_Question, list[tuple[float, Ref]]]


def unshown(history: History) -> Iterator[Repeat]:
    searches, reported = _searches(history), set[Ref]()
    for question, indexes in _makers(history, searches).items():
        calls = history.calls([history.writes[index] for index in indexes]) if indexes[1:] else []
        chain: list[Call] = []
        for first, later in pairwise(call for call in calls if call.applied and call.made):
            if (later.main.run, later.main.position) in reported or not _may_be_one(first, later):
                continue
            if missed := _search_that_missed(history, searches[question], first, later):
                first.reads.append(missed)
                reported.add((later.main.run, later.main.position))
                chain += [later] if first in chain[-1:] else [first, later]
        if chain:
            yield Repeat(chain, Relation.UNSHOWN, in_doubt=chain[0].doubted)


def _searches(history: History) -> _Searches:
    """When each question was asked, in order."""
    found: _Searches = defaultdict(list)
    for number, run in enumerate(history.runs):
        for position in history.searches[number]:
            request = (event := run.event_at(position)).request
            for sought in request.provider.sought(request):
                found[run.source.world, request.account, sought].append((event.started, (number, position)))
    return {question: sorted(asked) for question, asked in found.items()}


def _makers(history: History, searches: _Searches) -> dict[_Question, list[int]]:
    """The indexes of the writes whose spare objects answer each question."""
    # Each question is filed under its rarest field, so that one which they all share does not make this quadratic.
    shares = Counter(field for _, _, sought in searches for field in sought.fields)
    by_field: defaultdict[tuple[str, str], list[_Question]] = defaultdict(list)
    for question in searches:
        by_field[min(question[2].fields, key=shares.__getitem__)].append(question)
    found: defaultdict[_Question, list[int]] = defaultdict(list)
    for index, attempt in enumerate(history.writes if searches else ()):
        scope = history.writes.scopes[attempt.write.scope]
        if scope.operation.nature != "stray":
            continue
        request = history.runs[attempt.run].event_at(attempt.position).request
        fields = {(name, form_text(value).lower()) for name, value in flatten(request.params)}
        for question in (question for field in fields for question in by_field.get(field, ())):
            world, account, sought = question
            if (world, account, sought.path) == (
                scope.world,
                scope.account,
                request.path,
            ) and sought.fields <= fields:
                found[question].append(index)
    return found


def _may_be_one(first: Call, later: Call) -> bool:
    """A search by what many objects share, such as their customer or their source, identifies none of them."""
    one, other = first.write, later.write
    is_for_another = bool(one.target and other.target and one.target != other.target)
    is_other_item = bool(one.amount) and (one.amount, one.labels) != (other.amount, other.labels)
    scopes = first.scope, later.scope
    return not (is_for_another or is_other_item or rules_out(Relation.EQUAL, one, other, scopes))


def _search_that_missed(
    history: History, asked: list[tuple[float, Ref]], first: Call, later: Call
) -> Ref | None:
    """The last search between the two calls, if it was answered without the first one's object."""
    if not (index := bisect_left(asked, (later.started,))) or asked[index - 1][0] < first.started:
        return None
    number, position = ref = asked[index - 1][1]
    return ref if history.runs[number].answered_without(position, first.made) else None
