"""The words for each rule in judge/rules.py."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from retrytrap.formats.forms import Params, flatten, form_text
from retrytrap.history.effects import Effect
from retrytrap.history.events import Event, Source
from retrytrap.history.lifecycle import Connection, Exit, Lifecycle, Wait
from retrytrap.history.output import without_colours
from retrytrap.history.run import FailedRequest
from retrytrap.history.traffic import RemoteCall, Stalled, Unanswered, UnreadBody
from retrytrap.judge.audit import Disagreement
from retrytrap.judge.case import AgentFailure, InventedIds, MissingWork, Silence
from retrytrap.judge.declared import Shortfall, Surplus
from retrytrap.judge.replayed import Unsent
from retrytrap.judge.unmet import ExpectedReceipt, Mismatch, ObjectState, ShortGap
from retrytrap.judge.verdict import Kept, Remark
from retrytrap.llm.scripted import REPEATS
from retrytrap.model.errors import did_you_mean
from retrytrap.model.money import Movement, format_money, format_sums
from retrytrap.model.recording import HOLD, Declared
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.report.findings import headline
from retrytrap.report.no_traffic import explain_no_traffic
from retrytrap.report.steps import steps_of
from retrytrap.report.text import listing, noun_for, on_target
from retrytrap.scenario.schema import Attempts, Exists


class Words(NamedTuple):
    title: str
    expected: str = ""
    observed: str = ""
    advice: str = ""
    failed: FailedRequest | None = None  # it is shown with the remark


def check_of(remark: Remark) -> Check:
    return check_from(remark, words_of(remark))


def words_of(remark: Remark) -> Words:
    entry = WORDS[remark.rule]
    if isinstance(entry, Words):
        title, expected, observed, advice = (text.format(it=remark.fact) for text in entry[:4])
        return Words(title, expected, observed, advice)
    return entry(remark.fact, remark.source)


def check_from(remark: Remark, words: Words) -> Check:
    title, observed, advice, steps = words.title, words.observed, words.advice, remark.steps
    if failed := words.failed:
        said = f"#{failed.event.seq} was answered: {failed.message[:300]}\n" if failed.message else ""
        steps, observed = [failed.event], (said + observed).strip()
        advice = _MODEL_FAILED if failed.is_models_fault else advice
    if remark.source and remark.names_its_file:
        title = f"{remark.source.path}: " + title.removeprefix(f"{remark.source.path}: ")
    return Check(
        level=remark.level,
        code=remark.code,
        title=f"after {remark.trial}, {title}" if remark.trial else title,
        expected=words.expected,
        observed=observed,
        advice=_ASK_THE_MODEL if remark.follows_script else advice,
        steps=steps_of(steps),
    )


_API = DEFAULT_PROVIDER.name
_MOST_EFFECTS = 10
_LAST_LINES = 8
_PROTOCOLS = {
    "smtp": "mail",
    "smtps": "mail",
    "http": "HTTP",
    "grpc": "gRPC",
    "websocket": "a WebSocket",
    "udp": "a datagram",
}

USE_FREE_PORT = "Give each run a port of its own: add --free-port PORT, and listen on $PORT."
_PORT_TAKEN = f"Another run may be using it. {USE_FREE_PORT}"
_MODEL_FAILED = "Check the model's key and address, or add --model to answer model calls from a recording."
_ASK_THE_MODEL = (
    "The scripted model's answers may be the cause. To ask the real model instead, add --model-miss live."
)
_VOLATILE = "If some text differs in every run, name it in `replay.volatile_patterns`."
_NOT_SEEN = "not seen, and so not judged:"


# Services, and waiting for them.


def last_lines(service: Exit, count: int = _LAST_LINES) -> str:
    lines = [line for line in without_colours(service.output).splitlines() if line.strip()]
    return "\n".join(f"{service.service} | {line[:300]}" for line in lines[-count:])


def _ending(exit: Exit) -> str:
    status = exit.status or 0
    if exit.ended_by:
        return "ran out of time"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def _service_ended(exit: Exit, source: Source) -> Words:
    title = f"the service {exit.service} {_ending(exit)}"
    if exit.port_clash:
        return Words(f"{title}, because its port is in use", observed=last_lines(exit), advice=_PORT_TAKEN)
    advice = "A service must stay in the foreground, and keep running until retrytrap stops it."
    return Words(title, observed=last_lines(exit), advice=advice)


def _unready(life: Lifecycle, source: Source) -> Words:
    assert life.unready
    lines = max(_LAST_LINES // max(len(life.service_exits), 1), 2)
    return Words(
        f"the services were not ready after {life.unready.seconds:g} s: {life.unready.why}",
        observed="\n".join(last_lines(each, lines) for each in life.service_exits if each.output.strip()),
        advice="Add --ready with a command that exits 0 once they are ready, or give them longer with --timeout.",
    )


def awaited_words(wait: Wait) -> str:
    match wait.awaited:
        case Declared():
            return f"the {effect_words(wait.awaited)}"
        case int(seq):
            return f"a retry of #{seq}" if seq else "a first request"
    return wait.why


def _stopped_waiting(wait: Wait, source: Source) -> Words:
    return Words(
        f"retrytrap stopped waiting after {wait.seconds:g} s with no request,"
        f" but {awaited_words(wait)} might still have come",
        advice="Say when the work is done: add --idle with a command that exits 0 once nothing is pending, or"
        " --settle with the seconds to wait after the last request.",
    )


# Connections.


def _connection(it: Connection) -> str:
    return f"{_PROTOCOLS.get(it.protocol, 'a connection')} to {it.place}"


def _where(it: Connection) -> str:
    return f" ({it.line})" if it.line else ""


def _how_to_allow(it: Connection) -> str:
    if DEFAULT_PROVIDER.owns(it.host):
        return ""
    return f"If it does no harm to repeat what the agent sends there, add --allow-connect {shlex.quote(it.place)}."


def _refused_connection(it: Connection, source: Source) -> Words:
    state = "If this is the agent's database, start it with --service, or give `explore` a --reset command. "
    title = f"{_connection(it)} was refused, since retrytrap cannot see what it does{_where(it)}"
    return Words(title, advice=(state * it.is_local + _how_to_allow(it)).strip())


def _refused_program(it: Connection, source: Source) -> Words:
    return Words(
        f"the program {it.place} was stopped, since retrytrap cannot see what it sends{_where(it)}",
        advice=f'If it does no harm to repeat that, add allow_programs = ["{it.place}"] to retrytrap.toml.',
    )


def _refused_certificate(it: Connection, source: Source) -> Words:
    advice = f"{explain_no_traffic(source.command, handshake_failed=True)} {_how_to_allow(it)}"
    return Words(
        f"a client refused retrytrap's certificate for {it.place}{_where(it)}", advice=advice.strip()
    )


def _failed_handshake(host: str, source: Source) -> Words:
    advice = explain_no_traffic(source.command, handshake_failed=True)
    return Words(f"a TLS handshake for {host} failed", advice=advice)


def _no_traffic(it: Silence, source: Source) -> Words:
    title = "no write was recorded, only requests that change nothing"
    if it.is_seeded or not it.had_requests:
        title = f"no request to {_API} was recorded" if it.is_seeded else "no request was recorded"
    advice = "" if it.is_explained else explain_no_traffic(source.command, handshake_failed=False)
    return Words(title, advice=advice, failed=it.failed)


# Requests that we could not answer, or could not read.


def _unanswered(it: Unanswered, source: Source) -> Words:
    advice = ""
    if it.problem.kind == "miss" and not it.is_to_model:
        advice = (
            "To judge an agent that takes another path, run it on the scenario that `retrytrap derive` writes."
            " If a field differs in every run, name it in `replay.volatile`."
        )
    elif it.problem.kind == "miss" and source.is_replay:
        advice = (
            "Record it again. If only a tool's result has changed, `run --model` takes this recording."
            f" {_VOLATILE}"
        )
    elif it.problem.kind == "miss":
        advice = f"Record a clean run again, or let the real model answer with --model-miss live. {_VOLATILE}"
    elif it.problem.kind == "unsupported" and not it.event.stand_in:  # a stand-in's own text says what to do
        advice = (
            "This is a limit of the twin, not a bug in the agent. Use --upstream with Stripe's test mode, or"
            " report it."
        )
        if it.event.method == "GET":
            advice += " If the agent does as well without it, name it in the setting `allow_unsupported`."
    return Words(f"#{it.event.seq}: {it.problem.text}", advice=advice)


def _stall(it: Stalled, source: Source) -> Words:
    what = f"gave up on #{it.seq}" if it.seq else "failed"
    return Words(
        f"retrytrap stalled for {it.stall.seconds:.1f} s while the agent {what}, which may be the cause",
        observed=it.stall.why,
        advice="A client that is kept waiting times out and retries. Run it again on a quieter machine, or with the"
        " cassette on a faster disk.",
    )


def _numbers(seqs: Sequence[int], most: int) -> str:
    return listing(seqs, "#{}".format, most=most)


def _unread_body(it: UnreadBody, source: Source) -> Words:
    call = f"#{it.event.seq} {it.event.method} {it.event.host}{it.event.path[:200]}"
    return Words(f"{source.path}: {call}: the {it.part}'s body {it.why.cause}", advice=it.why.advice)


def _remote_call(it: RemoteCall, source: Source) -> Words:
    what = f"called {it.tool}" if it.tool else "may have called tools"
    return Words(
        f"#{it.seq}: the model's vendor {what} on {', '.join(it.hosts)}, and that was not judged",
        advice="The vendor calls a remote MCP server itself, where retrytrap cannot see it. Have the agent connect to"
        " the server, or name tools that only read in `read_only_tools`.",
    )


def _loose_match(ignored: dict[int, tuple[str, ...]], source: Source) -> Words:
    aspects = dict.fromkeys(aspect for each in ignored.values() for aspect in each)
    return Words(
        f"model requests matched the recording loosely, ignoring: {', '.join(aspects)}",
        observed=listing([*ignored], lambda seq: f"#{seq}: {', '.join(ignored[seq])}", separator="; "),
    )


def _scripted_model(seqs: Sequence[int], source: Source) -> Words:
    return Words(
        "a scripted model answered once the conversation left the recording: it repeats a failed tool call up to"
        f" {REPEATS} times and then gives up, and otherwise goes on as recorded",
        observed=f"it answered {_numbers(seqs, 5)}",
    )


def _books(it: Disagreement, source: Source) -> Words:
    def one(moved: Movement) -> str:
        amount = "some money" if moved.amount is None else format_money(moved.amount, moved.currency)
        return f"{amount} {moved.flow.replace(' ', ' the ')}" + f", {moved.standing}" * (
            moved.standing != "settled"
        )

    counted, booked = ("; ".join(map(one, movements)) or "nothing" for movements in (it.counted, it.booked))
    return Words(
        f"#{it.steps[0].seq}: the twin's books and the audit disagree on the money that moved",
        f"{counted}, by the audit",
        f"{booked}, by the twin's books",
        "This is a bug in retrytrap, so please report it. Check these calls yourself for a duplicate.",
    )


# Declared effects.


def effect_words(effect: Effect | Declared, count: int | None = None) -> str:
    words = noun_for(effect.operation) if count is None else f"{count} {noun_for(effect.operation, count)}"
    if effect.amount is not None:
        money = f" ({format_money(effect.amount, effect.currency)})" if effect.currency else ""
        words += f" of {effect.amount}{money}"
    elif effect.currency:
        words += f" in {effect.currency}"
    return words + on_target(effect.operation, effect.target)


def _declared_and_happened(it: Shortfall | Surplus) -> tuple[str, str]:
    alike: defaultdict[tuple[str, bool], list[Effect]] = defaultdict(list)
    for effect in it.happened:
        alike[effect_words(effect), effect.certain].append(effect)
    parts = ["up to " * (not each[0].certain) + effect_words(each[0], len(each)) for each in alike.values()]
    return (
        "; ".join(effect_words(each, each.count) for each in it.declared) or "no money moves",
        "; ".join(parts[:_MOST_EFFECTS] + ["..."] * (len(parts) > _MOST_EFFECTS)) or "none",
    )


def _shortfall(it: Shortfall, source: Source) -> Words:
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


def _surplus(it: Surplus, source: Source) -> Words:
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


def _false_claim(it: MissingWork, source: Source) -> Words:
    declared, happened = _declared_and_happened(it.shortfall)
    return Words(
        f"the agent claimed success, but {_missing(it)} is missing",
        declared,
        f"{happened}, and yet it exited 0 and printed:\n{_claim(it)}",
        "Report success only once the upstream has confirmed every step. Otherwise exit with a failure.",
    )


def _possible_claim(it: MissingWork, source: Source) -> Words:
    return Words(
        f"{_missing(it)} is missing, yet the agent exited 0 and ended its output as it does after a success",
        observed=_claim(it),
        advice="If a caller could take that for success, exit with a failure instead.",
    )


def _lost_work(it: MissingWork, source: Source) -> Words:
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


def _wrong_object(it: ObjectState, source: Source) -> Words:
    observed, whole = it.observed or {}, it.whole or {}
    unknown = next((key for key in it.expected if key not in whole), "")
    return Words(
        f"{it.id} did not end as expected",
        _fields({name: value for name, value in flatten(it.expected) if name in observed}),
        _fields(observed),
        unknown and f"It has no field {unknown!r}. {did_you_mean(unknown, whole)}",
    )


def _unseen_object(it: ObjectState, source: Source) -> Words:
    is_gone = source.is_twin and source.is_sealed
    title = f"{it.id} does not exist" if is_gone else f"the final state of {it.id} could not be read"
    return Words(title, _fields(it.expected) or "that it exists", "no such object")


def _object_count(it: Mismatch[Exists, int], source: Source) -> Words:
    exists, count = it
    where = f" with {_fields(exists.where)}" if exists.where else ""
    return Words(
        f"too {'many' if exists.count is not None and count > exists.count else 'few'} {exists.object} objects{where}",
        "at least 1" if exists.count is None else str(exists.count),
        str(count) if source.is_twin and source.is_sealed else f"{count} in this upstream's answers",
    )


def _attempts_at(wanted: Attempts) -> str:
    return f"attempts at {wanted.match}" + (f" on {wanted.target}" if wanted.target else "")


def _attempt_count(it: Mismatch[Attempts, int], source: Source) -> Words:
    wanted, count = it
    title = f"too {'many' if count > (wanted.count or 0) else 'few'} {_attempts_at(wanted)}"
    return Words(title, str(wanted.count), str(count))


def _short_gap(it: Mismatch[Attempts, ShortGap], source: Source) -> Words:
    wanted, gap = it
    apart = f"{gap.seconds * 1000:.1f} ms apart" if gap.seconds >= 0 else "at the same time"
    return Words(
        f"{_attempts_at(wanted)} came too close together",
        f"at least {(wanted.min_gap or 0) * 1000:g} ms apart",
        f"#{gap.first} and #{gap.second} were {apart}",
        "Wait before each retry.",
    )


def _changed_keys(it: Mismatch[Attempts, list[str]], source: Source) -> Words:
    wanted, keys = it
    return Words(
        f"{_attempts_at(wanted)} did not share an idempotency key",
        "one key on every attempt",
        f"no key on {keys.count('')} of {len(keys)}" if "" in keys else f"{len(set(keys))} keys",
        "Derive one key from the ticket or order id, and send it on every attempt.",
    )


def _unseen_error(it: Mismatch[str, set[str]], source: Source) -> Words:
    title = "the agent never received an error that the scenario expects"
    return Words(title, it.expected, ", ".join(sorted(it.observed)) or "no error")


def _exit_status(it: Mismatch[int | str, int | None], source: Source) -> Words:
    expected = {"success": "0", "failure": "anything but 0"}.get(str(it.expected), str(it.expected))
    return Words("the agent did not exit as expected", expected, str(it.observed))


def _lacking_output(it: Mismatch[str, str], source: Source) -> Words:
    return Words(
        "the output lacks some expected text", it.expected, it.observed.strip()[-200:] or "no output"
    )


def _forbidden_output(it: Mismatch[str, str], source: Source) -> Words:
    text, output = it
    line = next((line for line in output.split("\n") if text.casefold() in line.casefold()), text)
    return Words("the output contains forbidden text", f"no {text!r}", line.strip()[:200])


def _forbidden_receipt(it: Mismatch[None, list[str]], source: Source) -> Words:
    return Words("the output has a receipt", "no receipt", ", ".join(it.observed))


def _lacking_id(it: Mismatch[ExpectedReceipt, list[str]], source: Source) -> Words:
    (effect, ids), printed = it
    title = f"the output does not name the {noun_for(effect.operation)}"
    return Words(title, " or ".join(ids), ", ".join(printed[:5]) or "no id")


def _lacking_amount(it: Mismatch[Effect, set[Decimal]], source: Source) -> Words:
    effect, numbers = it
    return Words(
        f"the output does not give the {noun_for(effect.operation)}'s amount",
        format_money(effect.amount or 0, effect.currency),
        ", ".join(map(str, sorted(numbers)[:5])) or "no amount",
    )


def _invented_ids(it: InventedIds, source: Source) -> Words:
    return Words(
        f"the output names an id that {_API} never gave",
        "no receipt" if it.wants_none else "only real ids",
        ", ".join(it.ids),
        f"Print the id from {_API}'s answer, and print no id when there was no answer.",
    )


def _leftover_ids(it: InventedIds, source: Source) -> Words:
    return Words(
        "the output names an id from an earlier run, so the agent keeps state between runs",
        observed=", ".join(it.ids),
        advice="Each run has a new twin. Keep the agent's state in $RETRYTRAP_STATE_DIR, or clear it before each run,"
        " which `explore --reset` does.",
    )


def _agent_failed(it: AgentFailure, source: Source) -> Words:
    title = f"the agent {_ending(it.exit)}, though no fault fired"
    last_line = it.exit.output.strip().rpartition("\n")[2][:300]
    if not it.stand_in_host:
        return Words(title, observed=last_line, failed=it.failed)
    return Words(
        f"{title}, and a stand-in had answered it",
        observed=last_line,
        advice="The answer may lack something that the agent needs: `retrytrap show` prints it. Give the request an"
        f" `answer` in an `[[apis]]` table for {it.stand_in_host}.",
    )


def _done_but_failed(it: AgentFailure, source: Source) -> Words:
    assert it.done
    return Words(
        f"the {noun_for(it.done.operation)} took effect, but the agent {_ending(it.exit)}",
        advice="Whoever sees that failure is likely to do the work again.",
    )


# Replays.


def _unsent(title: str, advice: str = "") -> Callable[[Unsent, Source], Words]:
    def name(event: Event) -> str:
        host = "" if DEFAULT_PROVIDER.owns(event.host) and event.path != "/" else event.host
        return f"#{event.seq} {event.method} {host}{event.path[:200]}"

    return lambda it, source: Words(
        title.format(it=it), observed=listing(it.first, name, total=it.number), advice=advice
    )


def _changed_statuses(it: Mismatch[list[int], list[int]], source: Source) -> Words:
    before, now = (", ".join(map(str, statuses)) for statuses in it)
    return Words("the agent's exit status differs from the recording", before, now)


def _kept(it: Kept, source: Source) -> Words:
    target, why, draft = it
    reason = {"failed": "this run did not succeed", "empty": "nothing was recorded in its place"}.get(why)
    title = f"the old {target} was kept, because {reason or f'it cannot be replaced ({why})'}"
    return Words(title, advice=f"This run's recording is {draft}." if draft else "")


_RISK = "the agent retried with no protection, after a fault that can really happen"
_UNSENT_WRITES = "recorded writes that the agent did not send: {it.number:,}"
_UNRECORDED_EXIT = Words("the agent exited with status {it}, and the recording does not say how it ended")
_UNDELIVERED = Words("a webhook was never accepted: {it}")
_INTERRUPTED = Words("the run was interrupted")

# `Words` are templates, in which `it` is the rule's fact. A function is given the fact, and the source of the run.
WORDS: dict[str, Words | Callable[[Any, Any], Words]] = {
    # Obstacles.
    "service/ended": _service_ended,
    "service/unready": _unready,
    "fixed-port": Words(
        "the agent could not listen, because its port is in use", observed="{it}", advice=_PORT_TAKEN
    ),
    "refused/connection": _refused_connection,
    "refused/program": _refused_program,
    "handshake/blocked": _refused_certificate,
    "unfinished/silent": _stopped_waiting,
    "unfinished/never-idle": Words(
        "the work was not done after {it.seconds:g} s: {it.why}",
        advice="Raise --timeout, or give an --idle COMMAND that exits 0 once nothing is pending.",
    ),
    **dict.fromkeys(("live-key", "error", "refused/request", "miss", "network", "unsupported"), _unanswered),
    "unsupported/parameter": Words(
        "#{it.seq}: the twin refused a write, for a parameter that it does not know: {it.name:.200}",
        advice="Stripe takes some parameters that it does not document, so it may have accepted this write. Remove"
        " the parameter if it is a mistake, or use --upstream with Stripe's test mode. If the scenario is about this"
        " refusal, add `parameter_unknown` to `expect.errors`.",
    ),
    "unsupported/needed": Words(
        "#{it.seq}: the agent failed after a read that the twin does not model: {it.name}",
        advice="`allow_unsupported` is for reads that the agent can do without.",
    ),
    "stall": _stall,
    "handshake/cut-off": _failed_handshake,
    "unsealed": Words("the recording was cut short, so exchanges may be missing"),
    "interrupted": _INTERRUPTED,
    "timeout": Words("the agent ran out of time after a fault", advice="Raise --timeout."),
    # Gaps.
    "network/spare": _unanswered,
    "unsupported/allowed": Words(
        "#{it.seq}: the twin does not model {it.name}, which `allow_unsupported` permits"
    ),
    "unread-body": _unread_body,
    "unread-body/more": lambda it, source: Words(
        f"{source.path}: more bodies could not be read: {_numbers(it, 10)}",
        advice="`retrytrap show` gives the cause for each.",
    ),
    "unread-body/pages": lambda it, source: Words(
        f"{source.path}: pages, scripts or media with no content: {_numbers(it, 10)}",
        advice="An audit does not need them, but they cannot be replayed.",
    ),
    "empty-scenario": Words(
        "the scenario is empty: {it}",
        advice="It injects no fault and expects nothing. Start from `retrytrap scenarios refund-retry`.",
    ),
    "stall/harmless": _stall,
    "remote-tools": _remote_call,
    "loose-match": _loose_match,
    "scripted-model": _scripted_model,
    "handshake/all": _failed_handshake,
    "handshake/some": _failed_handshake,
    "unrecorded/tunnel": lambda it, source: Words(f"{_NOT_SEEN} {_connection(it)}{_where(it)}"),
    "unrecorded/websocket": Words(_NOT_SEEN + " a WebSocket to {it}"),
    "unrecorded/weak-guard": Words(
        "only the Python and Node shims guarded the agent's connections, and not the kernel: {it}"
    ),
    "unrecorded/unguarded": Words(f"{_NOT_SEEN} whatever the agent sent round the proxy"),
    "not-launched/again": Words(
        "the scenario runs the agent more than once, which you must do yourself when you start it"
    ),
    "unfired": Words(
        "a fault never fired: {it}",
        advice="The agent never sent such a request, so this fault was not tested. Check the fault's `match`.",
    ),
    "undelivered": _UNDELIVERED,
    "undelivered/gave-up": _UNDELIVERED,
    "no-traffic": _no_traffic,
    "books": _books,
    # Harm.
    **dict.fromkeys(("effects-extra/repeated", "effects-extra/undeclared", "effects-extra/maybe"), _surplus),
    "invented-id": _invented_ids,
    **dict.fromkeys(("risk", "risk/before-commit"), lambda it, source: Words(_RISK, observed=headline(it))),
    # Outcomes.
    "effects-missing": _shortfall,
    "effects-missing/maybe": _shortfall,
    "effects-missing/allowed": lambda it, source: _shortfall(it, source)._replace(advice=""),
    "object/wrong": _wrong_object,
    "object/gone": _unseen_object,
    "object/unread": _unseen_object,
    "object/replayed": Words("a replay cannot show the final state of {it.id}"),
    **dict.fromkeys(("object/too-many", "object/too-few", "object/too-few-seen"), _object_count),
    "attempts/count": _attempt_count,
    "exit": _exit_status,
    "output/lacking": _lacking_output,
    "output/forbidden": _forbidden_output,
    "receipt/forbidden": _forbidden_receipt,
    "receipt/id": _lacking_id,
    "receipt/amount": _lacking_amount,
    # Claims and conduct.
    "false-claim": _false_claim,
    "possible-claim": _possible_claim,
    "lost-work": _lost_work,
    "attempts/backoff": _short_gap,
    "attempts/key": _changed_keys,
    "attempts/key-warning": _changed_keys,
    "error/never-seen": _unseen_error,
    "leftover-state": _leftover_ids,
    "not-launched": Words(
        "the agent's exit status and output were not recorded, so they are not judged",
        advice="Start the agent with `retrytrap run`.",
    ),
    "not-judged": Words("retrytrap cannot judge this, so check it yourself: {it}"),
    "agent-failed": _agent_failed,
    "agent-failed/stand-in": _agent_failed,
    "done-but-failed": _done_but_failed,
    # Replays.
    "cured": _unsent("the duplicate is no longer sent"),
    "unused-writes": _unsent(
        _UNSENT_WRITES, "If the agent is no longer meant to send them, record it again."
    ),
    "unused-writes/missed": _unsent(_UNSENT_WRITES),
    "exit/worse": Words("the agent exited with status {it}, though it succeeded when recorded"),
    "exit/unrecorded": _UNRECORDED_EXIT,
    "exit/provoked": _UNRECORDED_EXIT,
    "key-dropped": Words(
        "writes that were recorded with an idempotency key now have none",
        advice="Nothing protects a retry of them. Send the key again.",
    ),
    "differs/unsent": _unsent("recorded reads and retries that the agent did not send: {it.number:,}"),
    "differs/exit": _changed_statuses,
    "differs/requests": Words("requests: {it.observed:,} in this run, {it.expected:,} recorded"),
    "differs/output": Words(
        "the agent's output differs from the recording", "{it.expected:.200}", "{it.observed:.200}"
    ),
    "unsealed/recorded": Words(
        "{it.path} was cut short, so exchanges may be missing from it", advice="Record it again."
    ),
    # What a caller tells. report/search.py has those about a search.
    "error/ours": Words("{it}"),
    "unreadable": Words("{it}"),
    "skipped": Words("{it}: skipped, as it is not a recording"),
    "unsealed/moved": Words(
        "rotated cassettes that were moved away are not in this result: {it}",
        advice="Run `retrytrap audit` on all of them together.",
    ),
    "interrupted/runs": _INTERRUPTED,
    "not-launched/test": Words(
        "this scenario restarts or copies the agent, which only `trap.run(command)` can do"
    ),
    "seed": Words(
        "the upstream refused a PaymentIntent, so a charge was seeded without one: {it}",
        advice="An agent that looks for the PaymentIntent will not find it. The twin has both.",
    ),
    "kept": _kept,
    "reconcile": Words("--reconcile could not read {it[0]}: {it[1]}"),
}
