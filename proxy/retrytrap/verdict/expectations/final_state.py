"""Expectations about the upstream's objects once the run is over."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from retrytrap.formats.forms import Params, flatten, form_text
from retrytrap.model.errors import did_you_mean
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check
from retrytrap.scenario.schema import Exists, Scenario
from retrytrap.verdict.expectations.objects import answered_objects, final_objects, seeded_objects


def check_state(scenario: Scenario, recording: Recording) -> Iterator[Check]:
    expect = scenario.expect
    if not expect.objects and not expect.exists:
        return
    final = final_objects(recording)
    for name, fields in expect.objects.items():
        yield from _check_object(name, fields, final.get(name), recording)
    # Only the twin can list all that it holds. Elsewhere we have the objects that passed by.
    complete = recording.header.upstream == "twin" and recording.sealed
    if expect.exists and not complete:
        latest: dict[str, Params] = {}
        for found in chain(seeded_objects(scenario.seed), answered_objects(recording)):
            latest[found.get("id") or str(len(latest))] = found
        final = latest | final
    for exists in expect.exists:
        yield from _check_exists(exists, list(final.values()), complete)


def _check_object(name: str, fields: Params, found: Params | None, recording: Recording) -> Iterator[Check]:
    if found is None:
        if recording.header.replay_of:
            yield Check(level="note", code="object", title=f"a replay cannot show the final state of {name}")
        else:
            gone = recording.header.upstream == "twin" and recording.sealed
            yield Check(
                level="fail" if gone else "inconclusive",
                code="object",
                title=f"{name} does not exist" if gone else f"the final state of {name} could not be read",
                expected=_words(fields) or "that it exists",
                observed="no such object",
            )
    elif wrong := _differences(fields, found):
        unknown = [key for key in fields if key not in found]
        yield Check(
            level="fail",
            code="object",
            title=f"{name} did not end as expected",
            expected=_words({key: wanted for key, (wanted, _) in wrong.items()}),
            observed=_words({key: real for key, (_, real) in wrong.items()}),
            advice=f"It has no field {unknown[0]!r}. {did_you_mean(unknown[0], found)}" if unknown else "",
        )


def _check_exists(exists: Exists, objects: list[Params], complete: bool) -> Iterator[Check]:
    of_kind = [found for found in objects if found["object"] == exists.object]
    count = sum(not _differences(exists.where, found) for found in of_kind)
    too_many = exists.count is not None and count > exists.count
    if too_many or count < (1 if exists.count is None else exists.count):
        where = f" with {_words(exists.where)}" if exists.where else ""
        yield Check(
            level="fail" if too_many or complete else "inconclusive",
            code="exists",
            title=f"too {'many' if too_many else 'few'} {exists.object} objects{where}",
            expected="at least 1" if exists.count is None else str(exists.count),
            observed=f"{count}" if complete else f"{count} in this upstream's answers",
        )


def _differences(wanted: Params, found: Params) -> dict[str, tuple[Any, Any]]:
    """The wanted and the real value of each field that differs. Fields that are not named may be anything."""
    real = dict(flatten({key: found.get(key) for key in wanted}))
    wrong = {}
    for name, value in flatten(wanted):
        actual = real.get(name, real.get(f"{name}[id]"))
        if actual is None and any(key.startswith(f"{name}[") for key in real):
            actual = "(not empty)"
        if form_text(actual) != form_text(value):
            wrong[name] = (value, actual)
    return wrong


def _words(fields: Params) -> str:
    return ", ".join(f"{name} {form_text(value) or 'null'}" for name, value in flatten(fields))
