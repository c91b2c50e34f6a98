"""What a described read shows of the effects that it lists."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, parse_date
from retrytrap.providers.described.description import Match
from retrytrap.providers.described.places import Values, names_of, values_in
from retrytrap.providers.described.spec import EffectSpec, ReadSpec, as_list
from retrytrap.providers.observations import Observation, ShownList, ShownObject


def other_params(read: ReadSpec, match: Match) -> Params:
    """Those that are neither its target nor its limit: filters, and later pages."""
    own = {read.limit, *as_list(read.target), *match.values.in_path}
    sent = match.values.variables["request"]
    return {name: value for name, value in sent.items() if name not in own and value not in (None, "")}


def listed(
    read: ReadSpec, match: Match, effect: EffectSpec, answer: Values, collection: str
) -> Iterator[Observation]:
    items = dig(answer.body, read.items) if read.items else answer.body
    if not isinstance(items, list):
        return
    target, places, is_readable = ", ".join(match.targets()) or None, read.item, True
    for item in map(values_in, items):
        id, own_target = item.text(places.id), ", ".join(names_of(read.lists, item.texts(places.target)))
        is_readable &= bool(id and (target or own_target))
        currency = (item.text(places.currency) or "").lower() or None
        if id:
            yield ShownObject(
                id=id,
                collection=collection,
                target=target or own_target or None,
                stands=True,
                amount=item.amount(places.amount, currency, major_units=effect.major_units),
                currency=currency,
                created=seconds_of(next(iter(item.all_at(places.created)), None)),
                dated=False,
                secondary=False,
                terms=item.content(places.content),
            )
    # Without `more`, only a list that takes no limit is sure to be whole.
    is_whole = not any(answer.all_at(read.more)) if read.more else not (items and read.limit)
    filtered = bool(other_params(read, match)) or not is_readable
    yield ShownList(collection, target, bool(read.lag_seconds), filtered, first_page=True, last_page=is_whole)


def seconds_of(time: Any) -> int | None:
    """Unix time, from a number or a date."""
    with suppress(ValueError, OverflowError, OSError):
        return int(datetime.fromtimestamp(float(str(time)), UTC).timestamp())
    return None if (seconds := parse_date(str(time))) is None else int(seconds)
