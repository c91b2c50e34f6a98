"""Chooses the guard that holds the agent to the gate's rules, by the variable that tells it so.

kernel   a seccomp filter, for every descendant. The shims ask too, since they know names and lines
shims    the shims alone, which also refuse to start a program that would have none
watch    the shims alone, in a run that is not contained, or a process that we did not start
"""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from retrytrap.agent.programs import keeping_shim, without_shim
from retrytrap.agent.seccomp import why_unavailable
from retrytrap.config.schema import EVERYWHERE
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Note, Recording
from retrytrap.run.options import Options
from retrytrap.run.status import LaunchedSession
from retrytrap.verdict.containment import is_local

GUARD = "RETRYTRAP_GUARD"


async def guarded(env: dict[str, str], session: LaunchedSession, *, is_contained: bool) -> dict[str, str]:
    """The environment for the processes that we start."""
    options = session.options
    if EVERYWHERE in options.config.allow_connect:
        await session.note(Note(kind="unguarded", at=0))
        return env | {GUARD: ""}
    if not is_contained:
        return env
    if not (reason := why_unavailable()):
        return env | {GUARD: "kernel"}
    if options.isolate:
        raise InputError(
            f"--isolate cannot be used here: {reason}. Leave it out, and run retrytrap itself in a container with"
            " --network none."
        )
    await session.note(Note(kind="weak-guard", at=0, text=reason))
    return env | {GUARD: "shims"} if options.repeats else env


def check_programs(commands: Iterable[Sequence[str]], env: Mapping[str, str], options: Options) -> None:
    """Raises if a search would start a program that no guard covers."""
    for command in commands if env.get(GUARD) == "shims" else ():
        for name in without_shim(keeping_shim(command, env), env):
            if not any(fnmatchcase(name, pattern) for pattern in options.config.allow_programs):
                raise InputError(
                    f"{name} was not started, because a search would repeat whatever it sends round the proxy. Only"
                    f" Python and Node are guarded here, since the kernel's guard cannot be used: {why_unavailable()}."
                    f' If that is safe, add allow_programs = ["{name}"] to retrytrap.toml.'
                )


def state_words(recording: Recording, options: Options) -> list[str]:
    """The options by which `run`, which resets nothing, may reach the state that this run did."""
    notes = (note for note in recording.notes if note.kind == "tunnel" and is_local(note))
    places = dict.fromkeys(note.text for note in notes if options.has_state or options.in_test)
    return [word for place in places for word in ("--allow-connect", place)]
