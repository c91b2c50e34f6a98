"""The words for obstacles and gaps that need more than a template."""

import shlex
from collections.abc import Sequence

from retrytrap.history.events import Source
from retrytrap.history.lifecycle import Exit, Lifecycle, UnendedWait, UnseenConnection
from retrytrap.history.output import without_colours
from retrytrap.history.traffic import Stalled, Unanswered, UnreadBody, VendorCall
from retrytrap.judge.audit import Disagreement
from retrytrap.judge.case import Silence
from retrytrap.llm.scripted import REPEATS
from retrytrap.model.money import Movement, format_money
from retrytrap.model.recording import Declared
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.report.no_traffic import explain_no_traffic
from retrytrap.report.remarks.words import Words, effect_words, ending_of
from retrytrap.report.text import listing

_API = DEFAULT_PROVIDER.name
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
PORT_TAKEN = f"Another run may be using it. {USE_FREE_PORT}"
_VOLATILE = "If some text differs in every run, name it in `replay.volatile_patterns`."


# Services, and waiting for them.


def last_lines(service: Exit, count: int = _LAST_LINES) -> str:
    lines = [line for line in without_colours(service.output).splitlines() if line.strip()]
    return "\n".join(f"{service.service} | {line[:300]}" for line in lines[-count:])


def service_ended(exit: Exit, source: Source) -> Words:
    title = f"the service {exit.service} {ending_of(exit)}"
    if exit.port_clash:
        return Words(f"{title}, because its port is in use", observed=last_lines(exit), advice=PORT_TAKEN)
    advice = "A service must stay in the foreground, and keep running until retrytrap stops it."
    return Words(title, observed=last_lines(exit), advice=advice)


def unready(life: Lifecycle, source: Source) -> Words:
    assert life.unready
    lines = max(_LAST_LINES // max(len(life.service_exits), 1), 2)
    return Words(
        f"the services were not ready after {life.unready.seconds:g} s: {life.unready.why}",
        observed="\n".join(last_lines(each, lines) for each in life.service_exits if each.output.strip()),
        advice="Add --ready with a command that exits 0 once they are ready, or give them longer with --timeout.",
    )


def awaited_words(wait: UnendedWait) -> str:
    match wait.awaited:
        case Declared():
            return f"the {effect_words(wait.awaited)}"
        case int(seq):
            return f"a retry of #{seq}" if seq else "a first request"
    return wait.why


def stopped_waiting(wait: UnendedWait, source: Source) -> Words:
    return Words(
        f"retrytrap stopped waiting after {wait.seconds:g} s with no request,"
        f" but {awaited_words(wait)} might still have come",
        advice="Say when the work is done: add --idle with a command that exits 0 once nothing is pending, or"
        " --settle with the seconds to wait after the last request.",
    )


def leftover_file(path: str, source: Source) -> Words:
    return Words(
        f"the agent read {path}, which an earlier run had written, so it did not start afresh",
        advice="Keep that file in $RETRYTRAP_STATE_DIR, or give `explore` a --reset command that removes or restores"
        " it. If it is only a cache, a --reset command that touches it will do.",
    )


# Connections.


def connection_words(it: UnseenConnection) -> str:
    return f"{_PROTOCOLS.get(it.protocol, 'a connection')} to {it.place}"


def line_words(it: UnseenConnection) -> str:
    return f" ({it.line})" if it.line else ""


def _how_to_allow(it: UnseenConnection) -> str:
    if DEFAULT_PROVIDER.owns(it.host):
        return ""
    return f"If it does no harm to repeat what the agent sends there, add --allow-connect {shlex.quote(it.place)}."


def refused_connection(it: UnseenConnection, source: Source) -> Words:
    state = "If this is the agent's database, start it with --service, or give `explore` a --reset command. "
    title = f"{connection_words(it)} was refused, since retrytrap cannot see what it does{line_words(it)}"
    return Words(title, advice=(state * it.is_local + _how_to_allow(it)).strip())


def refused_program(it: UnseenConnection, source: Source) -> Words:
    return Words(
        f"the program {it.place} was stopped, since retrytrap cannot see what it sends{line_words(it)}",
        advice=f'If it does no harm to repeat that, add allow_programs = ["{it.place}"] to retrytrap.toml.',
    )


def refused_certificate(it: UnseenConnection, source: Source) -> Words:
    advice = f"{explain_no_traffic(source.command, handshake_failed=True)} {_how_to_allow(it)}"
    return Words(
        f"a client refused retrytrap's certificate for {it.place}{line_words(it)}", advice=advice.strip()
    )


def failed_handshake(host: str, source: Source) -> Words:
    advice = explain_no_traffic(source.command, handshake_failed=True)
    return Words(f"a TLS handshake for {host} failed", advice=advice)


def no_traffic(it: Silence, source: Source) -> Words:
    title = "no write was recorded, only requests that change nothing"
    if it.is_seeded or not it.had_requests:
        title = f"no request to {_API} was recorded" if it.is_seeded else "no request was recorded"
    advice = "" if it.is_explained else explain_no_traffic(source.command, handshake_failed=False)
    return Words(title, advice=advice, failed=it.failed)


# Requests that we could not answer, or could not read.


def unanswered(it: Unanswered, source: Source) -> Words:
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


def stall(it: Stalled, source: Source) -> Words:
    what = f"gave up on #{it.seq}" if it.seq else "failed"
    return Words(
        f"retrytrap stalled for {it.stall.seconds:.1f} s while the agent {what}, which may be the cause",
        observed=it.stall.why,
        advice="A client that is kept waiting times out and retries. Run it again on a quieter machine, or with the"
        " cassette on a faster disk.",
    )


def seq_words(seqs: Sequence[int], most: int) -> str:
    return listing(seqs, "#{}".format, most=most)


def unread_body(it: UnreadBody, source: Source) -> Words:
    call = f"#{it.event.seq} {it.event.method} {it.event.host}{it.event.path[:200]}"
    return Words(f"{call}: the {it.part}'s body {it.why.cause}", advice=it.why.advice)


def remote_call(it: VendorCall, source: Source) -> Words:
    what = f"called {it.tool}" if it.tool else "may have called tools"
    return Words(
        f"#{it.seq}: the model's vendor {what} on {', '.join(it.hosts)}, and that was not judged",
        advice="The vendor calls a remote MCP server itself, where retrytrap cannot see it. Have the agent connect to"
        " the server, or name tools that only read in `read_only_tools`.",
    )


def loose_match(ignored: dict[int, tuple[str, ...]], source: Source) -> Words:
    aspects = dict.fromkeys(aspect for each in ignored.values() for aspect in each)
    return Words(
        f"model requests matched the recording loosely, ignoring: {', '.join(aspects)}",
        observed=listing([*ignored], lambda seq: f"#{seq}: {', '.join(ignored[seq])}", separator="; "),
    )


def scripted_model(seqs: Sequence[int], source: Source) -> Words:
    return Words(
        "a scripted model answered once the conversation left the recording: it repeats a failed tool call up to"
        f" {REPEATS} times and then gives up, and otherwise goes on as recorded",
        observed=f"it answered {seq_words(seqs, 5)}",
    )


def books(it: Disagreement, source: Source) -> Words:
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
