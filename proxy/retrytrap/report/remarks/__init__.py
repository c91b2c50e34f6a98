"""The words for each rule in judge/rules.py, under the same name."""

from collections.abc import Callable
from typing import Any

from retrytrap.history.events import Event, Source
from retrytrap.judge.case import MissingWork
from retrytrap.judge.declared import Shortfall, Surplus
from retrytrap.judge.replayed import Unsent
from retrytrap.judge.unmet import Mismatch
from retrytrap.judge.verdict import Kept, Remark
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.report.findings import CHAT, IF_BEST_EFFORT, headline
from retrytrap.report.remarks import expectations, obstacles
from retrytrap.report.remarks.words import Words, effect_words
from retrytrap.report.steps import steps_of
from retrytrap.report.text import count, listing

_MODEL_FAILED = "Check the model's key and address, or add --model to answer model calls from a recording."
_ASK_THE_MODEL = (
    "The scripted model's answers may be the cause. To ask the real model instead, add --model-miss live."
)
_REMOVE_MOCKS = (
    "Leave them out of this test, since the twin answers in their place. If an autouse fixture sets them up,"
    " override it in the test's file with one that does nothing."
)
_ITEMIZED = (
    'Add the report "Itemized balance change from activity" with all its columns, from Reports in the Dashboard.'
    " Or use --account."
)
_NOT_SEEN = "not seen, and so not judged:"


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
    if (remark.level != "warning" or remark.code == "lost-work") and _is_about_chat(remark.fact):
        advice = f"{advice} {IF_BEST_EFFORT.capitalize()}.".lstrip()
    # A body is missing from a file, so that remark always names it.
    if remark.source and (remark.names_its_file or remark.code == "unread-body"):
        title = f"{remark.source.path}: {title}"
    return Check(
        level=remark.level,
        code=remark.code,
        title=f"after {remark.trial}, {title}" if remark.trial else title,
        expected=words.expected,
        observed=observed,
        advice=_ASK_THE_MODEL if remark.follows_script else advice,
        steps=steps_of(steps),
    )


def _is_about_chat(fact: object) -> bool:
    """Whether all that is missing or extra is chat messages."""
    fact = fact.shortfall if isinstance(fact, MissingWork) else fact
    at_fault = (
        fact.lacking if isinstance(fact, Shortfall) else fact.extra if isinstance(fact, Surplus) else []
    )
    return {each.operation for each in at_fault} == {CHAT}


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


_BEST_EFFORT = "allowed by `best_effort`"
_RISK = "the agent retried with no protection, after a fault that can really happen"
_UNSENT_WRITES = "recorded writes that the agent did not send: {it.number:,}"
_UNRECORDED_EXIT = Words("the agent exited with status {it}, and the recording does not say how it ended")
_UNDELIVERED = Words("a webhook was never accepted: {it}")
_INTERRUPTED = Words("the run was interrupted")

# `Words` are templates, in which `it` is the rule's fact. A function is given the fact, and the source of the run.
WORDS: dict[str, Words | Callable[[Any, Any], Words]] = {
    # Obstacles.
    "service/ended": obstacles.service_ended,
    "service/unready": obstacles.unready,
    "fixed-port": Words(
        "the agent could not listen, because its port is in use", observed="{it}", advice=obstacles.PORT_TAKEN
    ),
    "mocked": lambda it, source: Words(
        f"the suite's mocks hide {DEFAULT_PROVIDER.name}: {listing(it, str)}", advice=_REMOVE_MOCKS
    ),
    "refused/connection": obstacles.refused_connection,
    "refused/program": obstacles.refused_program,
    "handshake/blocked": obstacles.refused_certificate,
    "unfinished/silent": obstacles.stopped_waiting,
    "unfinished/never-idle": Words(
        "the work was not done after {it.seconds:g} s: {it.why}",
        advice="Raise --timeout, or give an --idle COMMAND that exits 0 once nothing is pending.",
    ),
    "unfinished/killed": Words(
        "{it} was killed after a write had committed, and its queue has not come back for that job",
        advice="It may yet run the job again. Add --idle with a command that exits 0 once no job is pending, and"
        " retrytrap waits for that.",
    ),
    "leftover-state/file": obstacles.leftover_file,
    **dict.fromkeys(
        ("live-key", "error", "refused/request", "miss", "network", "unsupported"), obstacles.unanswered
    ),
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
    "stall": obstacles.stall,
    "handshake/cut-off": obstacles.failed_handshake,
    "unsealed": Words("the recording was cut short, so exchanges may be missing"),
    "interrupted": _INTERRUPTED,
    "timeout": Words("the agent ran out of time after a fault", advice="Raise --timeout."),
    # Gaps.
    "network/spare": obstacles.unanswered,
    "unsupported/allowed": Words(
        "#{it.seq}: the twin does not model {it.name}, which `allow_unsupported` permits"
    ),
    "unread-body": obstacles.unread_body,
    "unread-body/more": lambda it, source: Words(
        f"more bodies could not be read: {obstacles.seq_words(it, 10)}",
        advice="`retrytrap show` gives the cause for each.",
    ),
    "unread-body/pages": lambda it, source: Words(
        f"pages, scripts or media with no content: {obstacles.seq_words(it, 10)}",
        advice="An audit does not need them, but they cannot be replayed.",
    ),
    "empty-scenario": Words(
        "the scenario is empty: {it}",
        advice="It injects no fault and expects nothing. Start from `retrytrap scenarios refund-retry`.",
    ),
    "stall/harmless": obstacles.stall,
    "remote-tools": obstacles.remote_call,
    "loose-match": obstacles.loose_match,
    "scripted-model": obstacles.scripted_model,
    "handshake/all": obstacles.failed_handshake,
    "handshake/some": obstacles.failed_handshake,
    "mocked/partly": lambda it, source: Words(f"{_NOT_SEEN} what the suite's mocks hide: {listing(it, str)}"),
    "unrecorded/tunnel": lambda it, source: Words(
        f"{_NOT_SEEN} {obstacles.connection_words(it)}{obstacles.line_words(it)}"
    ),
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
    "no-traffic": obstacles.no_traffic,
    "unused-seed": Words(
        f"the scenario has a seed, but no request went to {DEFAULT_PROVIDER.name}, so only other writes were searched",
        advice=f"If the agent should call {DEFAULT_PROVIDER.name}, check that it does so through the proxy.",
    ),
    "former-id": lambda it, source: Words(
        f"the accept file has {it.former_id}, an id of an earlier form that different bugs can share",
        observed=headline(it),
        advice=f"If this is the finding that you reviewed, replace that id with {it.id}.",
    ),
    "books": obstacles.books,
    # Harm.
    **dict.fromkeys(
        ("effects-extra/repeated", "effects-extra/undeclared", "effects-extra/maybe"), expectations.surplus
    ),
    "invented-id": expectations.invented_ids,
    **dict.fromkeys(("risk", "risk/before-commit"), lambda it, source: Words(_RISK, observed=headline(it))),
    "best-effort-repeated": lambda it, source: Words(f"{_BEST_EFFORT}: {headline(it.anomaly)}"),
    # Outcomes.
    "best-effort-lost": lambda it, source: Words(
        f"{_BEST_EFFORT}: the {effect_words(it.lacking[0])} was lost"
    ),
    "effects-missing": expectations.shortfall,
    "effects-missing/maybe": expectations.shortfall,
    "effects-missing/allowed": lambda it, source: expectations.shortfall(it, source)._replace(advice=""),
    "object/wrong": expectations.wrong_object,
    "object/gone": expectations.unseen_object,
    "object/unread": expectations.unseen_object,
    "object/replayed": Words("a replay cannot show the final state of {it.id}"),
    **dict.fromkeys(("object/too-many", "object/too-few", "object/too-few-seen"), expectations.object_count),
    "assertion": Words("the job finished, but the test then failed at {it.line}", observed="{it.message}"),
    "attempts": expectations.attempt_count,
    "exit": expectations.exit_status,
    "output/lacking": expectations.lacking_output,
    "output/forbidden": expectations.forbidden_output,
    "receipt/forbidden": expectations.forbidden_receipt,
    "receipt/id": expectations.lacking_id,
    "receipt/amount": expectations.lacking_amount,
    # Claims and conduct.
    "false-claim": expectations.false_claim,
    "unclear-claim": expectations.unclear_claim,
    "possible-claim": expectations.possible_claim,
    "lost-work": expectations.lost_work,
    "backoff": expectations.short_gap,
    "same-key": expectations.changed_keys,
    "same-key/warning": expectations.changed_keys,
    "error/never-seen": expectations.unseen_error,
    "leftover-state": expectations.leftover_ids,
    "not-launched": Words(
        "the agent's exit status and output were not recorded, so they are not judged",
        advice="Start the agent with `retrytrap run`.",
    ),
    "not-judged": Words("retrytrap cannot judge this, so check it yourself: {it}"),
    "agent-failed": expectations.agent_failed,
    "agent-failed/stand-in": expectations.agent_failed,
    "done-but-failed": expectations.done_but_failed,
    # Replays.
    "cured": _unsent("the duplicate is no longer sent"),
    "unused-writes": _unsent(
        _UNSENT_WRITES, "If the agent is no longer meant to send them, record it again."
    ),
    "unused-writes/missed": _unsent(_UNSENT_WRITES),
    "best-effort-lost/unsent": _unsent(f"{_BEST_EFFORT}: {_UNSENT_WRITES}"),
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
    # About an account.
    "unlisted/permission": Words(
        "the key may not read the {it[0]}",
        advice="In the Dashboard, give the key the Read permission for {it[1]}.",
    ),
    "unlisted/failed": Words("could not read all the {it[0]}", observed="{it[1]:.500}"),
    "unlisted/pages": Words(
        "{it}: the list goes on (`has_more` is true), and no file has its last page",
        advice="Give every page, or use --account.",
    ),
    "unlisted/all": lambda it, source: Words(
        f"no refund, payment, transfer or payout is in {listing(it, str)}"
    ),
    "unlisted/refunds": Words(
        "a list of payments cannot show double refunds, and refunded payments are in this one: {it:,}",
        advice=_ITEMIZED,
    ),
    "unlisted/no-refunds": Words("a list of payments cannot show double refunds", advice=_ITEMIZED),
    "unlisted/party": lambda it, source: Words(
        f"{count(len(it[1]), it[0])} followed an equal one, and nothing says whether they had the same party",
        observed=listing(it[1], str),
        advice=_ITEMIZED,
    ),
    "id-field": Words(
        "the metadata field `{it[0]}` would settle {it[1]:,} of these doubts",
        advice="If no value of it should be paid or refunded twice, even in parts, add"
        ' id_fields = ["{it[0]}"] under [audit] in the settings.',
    ),
}
