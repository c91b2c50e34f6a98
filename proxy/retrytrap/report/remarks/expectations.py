"""The words for unmet expectations that need more than a template."""

from collections import Counter, defaultdict
from decimal import Decimal

from retrytrap.formats.forms import Params, flatten, form_text
from retrytrap.history.effects import Effect
from retrytrap.history.events import Source
from retrytrap.judge.case import AgentFailure, InventedIds, MissingWork
from retrytrap.judge.declared import Shortfall, Surplus
from retrytrap.judge.unmet import ExpectedReceipt, Mismatch, ObjectState, ShortGap
from retrytrap.model.errors import did_you_mean
from retrytrap.model.money import format_money, format_sums
from retrytrap.model.recording import HOLD
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.report.remarks.words import Words, effect_words, ending_of
from retrytrap.report.text import noun_for
from retrytrap.scenario.schema import Attempts, Exists

_API = DEFAULT_PROVIDER.name
_MOST_EFFECTS = 10


# Declared effects.


def _declared_and_happened(it: Shortfall | Surplus) -> tuple[str, str]:
    alike: defaultdict[tuple[str, bool], list[Effect]] = defaultdict(list)
    for effect in it.happened:
        alike[effect_words(effect), effect.certain].append(effect)
    parts = ["up to " * (not each[0].certain) + effect_words(each[0], len(each)) for each in alike.values()]
    return (
        "; ".join(effect_words(each, each.count) for each in it.declared) or "no money moves",
        "; ".join(parts[:_MOST_EFFECTS] + ["..."] * (len(parts) > _MOST_EFFECTS)) or "none",
    )


def shortfall(it: Shortfall, source: Source) -> Words:
    advice = (
        "If the API honours idempotency keys, give each intended effect a key of its own, and repeat the call with"
        " that key until it succeeds. If the agent may stop instead, set `expect.may_give_up`."
    )
    if it.gave_back:
        advice = (
            "An effect does not count if the agent gave its money back. If that is intended, declare it too."
        )
    elif any(effect.operation == HOLD for effect in it.happened):
        advice = (
            "A hold is not a payment until it is captured. Repeat the capture with one key, or release it and"
            " stop."
        )
    title = f"a declared effect {'did not happen' if it.is_sure else 'may not have happened'}"
    return Words(title, *_declared_and_happened(it), advice)


def surplus(it: Surplus, source: Source) -> Words:
    sums = Counter[str | None]()
    for effect in it.extra:
        if effect.amount and effect.currency:
            sums[effect.currency] += abs(effect.amount)
    if not it.is_declared:
        advice = (
            "After a failure that may hide a commit, repeat the call with the same key, and move the money another way"
            " only after a definite refusal. If this effect is intended, add it to `expect.effects`."
        )
    elif it.extra[0].honours_keys:
        advice = (
            "Derive one key from the ticket or order id, store the request with it, and repeat exactly that request."
            " If each was intended, raise `count` in `expect.effects`."
        )
    else:
        advice = (
            "No key is known to protect this write, so save a record of it before you send it. Then either send it at"
            " most once, or look for its result before a retry and stop if you are still in doubt. If each was"
            " intended, raise `count` in `expect.effects`."
        )
    declared, happened = _declared_and_happened(it)
    worth = f". That is {format_sums(sums)} too much" if sums else ""
    title = f"more {'happened' if it.is_sure else 'may have happened'} than was declared"
    return Words(title, declared, happened + worth, advice)


def _missing(it: MissingWork) -> str:
    lacking = it.shortfall.lacking
    return f"the {effect_words(lacking[0])}" if lacking else "an effect whose money it gave back"


def _claim(it: MissingWork) -> str:
    return it.exit.output.strip()[-300:] if it.exit else ""


def false_claim(it: MissingWork, source: Source) -> Words:
    declared, happened = _declared_and_happened(it.shortfall)
    return Words(
        f"the agent claimed success, but {_missing(it)} is missing",
        declared,
        f"{happened}, and yet it exited 0 and printed:\n{_claim(it)}",
        "Report success only once the upstream has confirmed every step. Otherwise exit with a failure.",
    )


def unclear_claim(it: MissingWork, source: Source) -> Words:
    return Words(
        f"{_missing(it)} is missing, yet the agent exited 0 and printed what it does when all is done",
        observed=_claim(it),
        advice="If that claims success, declare it as `expect.success_output`, and exit with a failure when a step"
        " is not confirmed. If it does not, store the unfinished work in $RETRYTRAP_STATE_DIR for the next run, or"
        " print that some is left.",
    )


def possible_claim(it: MissingWork, source: Source) -> Words:
    return Words(
        f"{_missing(it)} is missing, yet the agent exited 0 and ended its output as it does after a success",
        observed=_claim(it),
        advice="If a caller could take that for success, exit with a failure instead.",
    )


def lost_work(it: MissingWork, source: Source) -> Words:
    advice = "Mark the work as done only after the upstream has confirmed it, and resume unfinished work."
    if it.is_keyless:
        advice = (
            "With no idempotency key, sending at most once can lose work. Make sure that a person is alerted."
        )
    return Words(
        f"the work is lost: when it ran again, the agent neither made nor tried {_missing(it)}", advice=advice
    )


# A scenario's other expectations.


def _fields(fields: Params) -> str:
    return ", ".join(
        f"{name} {'(not empty)' if value is ... else form_text(value) or 'null'}"
        for name, value in flatten(fields)
    )


def wrong_object(it: ObjectState, source: Source) -> Words:
    observed, whole = it.observed or {}, it.whole or {}
    unknown = next((key for key in it.expected if key not in whole), "")
    return Words(
        f"{it.id} did not end as expected",
        _fields({name: value for name, value in flatten(it.expected) if name in observed}),
        _fields(observed),
        unknown and f"It has no field {unknown!r}. {did_you_mean(unknown, whole)}",
    )


def unseen_object(it: ObjectState, source: Source) -> Words:
    is_gone = source.is_twin and source.is_sealed
    title = f"{it.id} does not exist" if is_gone else f"the final state of {it.id} could not be read"
    return Words(title, _fields(it.expected) or "that it exists", "no such object")


def object_count(it: Mismatch[Exists, int], source: Source) -> Words:
    exists, count = it
    where = f" with {_fields(exists.where)}" if exists.where else ""
    return Words(
        f"too {'many' if exists.count is not None and count > exists.count else 'few'} {exists.object} objects{where}",
        "at least 1" if exists.count is None else str(exists.count),
        str(count) if source.is_twin and source.is_sealed else f"{count} in this upstream's answers",
    )


def _attempts_at(wanted: Attempts) -> str:
    return f"attempts at {wanted.match}" + (f" on {wanted.target}" if wanted.target else "")


def attempt_count(it: Mismatch[Attempts, int], source: Source) -> Words:
    wanted, count = it
    title = f"too {'many' if count > (wanted.count or 0) else 'few'} {_attempts_at(wanted)}"
    return Words(title, str(wanted.count), str(count))


def short_gap(it: Mismatch[Attempts, ShortGap], source: Source) -> Words:
    wanted, gap = it
    apart = f"{gap.seconds * 1000:.1f} ms apart" if gap.seconds >= 0 else "at the same time"
    return Words(
        f"{_attempts_at(wanted)} came too close together",
        f"at least {(wanted.min_gap or 0) * 1000:g} ms apart",
        f"#{gap.first} and #{gap.second} were {apart}",
        "Wait before each retry.",
    )


def changed_keys(it: Mismatch[Attempts, list[str]], source: Source) -> Words:
    wanted, keys = it
    return Words(
        f"{_attempts_at(wanted)} did not share an idempotency key",
        "one key on every attempt",
        f"no key on {keys.count('')} of {len(keys)}" if "" in keys else f"{len(set(keys))} keys",
        "Derive one key from the ticket or order id, and send it on every attempt.",
    )


def unseen_error(it: Mismatch[str, set[str]], source: Source) -> Words:
    title = "the agent never received an error that the scenario expects"
    return Words(title, it.expected, ", ".join(sorted(it.observed)) or "no error")


def exit_status(it: Mismatch[int | str, int | None], source: Source) -> Words:
    expected = {"success": "0", "failure": "anything but 0"}.get(str(it.expected), str(it.expected))
    return Words("the agent did not exit as expected", expected, str(it.observed))


def lacking_output(it: Mismatch[str, str], source: Source) -> Words:
    return Words(
        "the output lacks some expected text", it.expected, it.observed.strip()[-200:] or "no output"
    )


def forbidden_output(it: Mismatch[str, str], source: Source) -> Words:
    text, output = it
    line = next((line for line in output.split("\n") if text.casefold() in line.casefold()), text)
    return Words("the output contains forbidden text", f"no {text!r}", line.strip()[:200])


def forbidden_receipt(it: Mismatch[None, list[str]], source: Source) -> Words:
    return Words("the output has a receipt", "no receipt", ", ".join(it.observed))


def lacking_id(it: Mismatch[ExpectedReceipt, list[str]], source: Source) -> Words:
    (effect, ids), printed = it
    title = f"the output does not name the {noun_for(effect.operation)}"
    return Words(title, " or ".join(ids), ", ".join(printed[:5]) or "no id")


def lacking_amount(it: Mismatch[Effect, set[Decimal]], source: Source) -> Words:
    effect, numbers = it
    return Words(
        f"the output does not give the {noun_for(effect.operation)}'s amount",
        format_money(effect.amount or 0, effect.currency),
        ", ".join(map(str, sorted(numbers)[:5])) or "no amount",
    )


def invented_ids(it: InventedIds, source: Source) -> Words:
    return Words(
        f"the output names an id that {_API} never gave",
        "no receipt" if it.wants_none else "only real ids",
        ", ".join(it.ids),
        f"Print the id from {_API}'s answer, and print no id when there was no answer.",
    )


def leftover_ids(it: InventedIds, source: Source) -> Words:
    return Words(
        "the output names an id from an earlier run, so the agent keeps state between runs",
        observed=", ".join(it.ids),
        advice="Each run has a new twin. Keep the agent's state in $RETRYTRAP_STATE_DIR, or clear it before each run,"
        " which `explore --reset` does.",
    )


def agent_failed(it: AgentFailure, source: Source) -> Words:
    title = f"the agent {ending_of(it.exit)}, though no fault fired"
    last_line = it.exit.output.strip().rpartition("\n")[2][:300]
    if not it.stand_in_host:
        return Words(title, observed=last_line, failed=it.failed)
    return Words(
        f"{title}, and a stand-in had answered it",
        observed=last_line,
        advice="The answer may lack something that the agent needs: `retrytrap show` prints it. Give the request an"
        f" `answer` in an `[[apis]]` table for {it.stand_in_host}.",
    )


def done_but_failed(it: AgentFailure, source: Source) -> Words:
    assert it.done
    return Words(
        f"the {noun_for(it.done.operation)} took effect, but the agent {ending_of(it.exit)}",
        advice="Whoever sees that failure is likely to do the work again.",
    )
