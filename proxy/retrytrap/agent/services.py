"""The long-running processes that the user names, and how to tell that they are ready or idle."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retrytrap.formats.files import read_text
from retrytrap.model.errors import InputError

WEBHOOK_PORT = "RETRYTRAP_WEBHOOK_PORT"
# A Procfile's conventions: the web process listens on $PORT, and `release` runs once, as for migrations.
PORT, RELEASE = "PORT", "release"

_NAME = r"[\w.-]{1,64}"
_MOST_SERVICES = 32
_MAX_PROCFILE = 2**16


@dataclass(frozen=True, kw_only=True)
class Services:
    named: Mapping[str, str] = field(default_factory=dict)  # the shell commands that --service gave, by name
    procfile: Path | None = None
    listed: Mapping[str, str] = field(default_factory=dict)  # the shell commands in the Procfile, by name
    free_ports: tuple[str, ...] = ()  # the names of the variables that each get a free port
    ready: str = ""
    idle: str = ""
    settle: float | None = None

    @property
    def commands(self) -> dict[str, str]:
        """Each service's shell command. Those of the Procfile run in its folder, and --service overrides them."""
        enter = f"cd {shlex.quote(str(self.procfile.absolute().parent))} || exit; " if self.procfile else ""
        return {name: enter + command for name, command in self.listed.items()} | dict(self.named)

    @property
    def says_when_done(self) -> bool:
        return bool(self.idle or self.settle)

    def words(self) -> list[str]:
        """The command-line options that say the same."""
        pairs: list[tuple[str, object]] = [("--procfile", self.procfile)]
        pairs += [("--service", f"{n}={c}") for n, c in self.named.items()]
        pairs += [("--free-port", name) for name in self.free_ports]
        pairs += [("--ready", self.ready), ("--idle", self.idle), ("--settle", self.settle)]
        return [str(word) for pair in pairs if pair[1] for word in pair]


def services_from(
    service: Sequence[str] = (),
    procfile: Path | None = None,
    free_port: Sequence[str] = (),
    ready: str = "",
    idle: str = "",
    settle: float | None = None,
) -> Services:
    """The arguments are the command-line options of the same names."""
    named: dict[str, str] = {}
    for text in service:
        if not (match := re.fullmatch(rf"\s*({_NAME})\s*=\s*(\S.*)", text, re.DOTALL)):
            raise InputError("--service: write NAME=COMMAND, in quotes, such as 'worker=rq worker'.")
        if named.setdefault(match[1], match[2]) != match[2]:
            raise InputError(f"--service: two are called {match[1]}. Give each a name of its own.")
    for name in free_port:
        if not (name.isascii() and name.isidentifier()):
            raise InputError("--free-port: write a variable's name alone, such as PORT.")
    listed = _read_procfile(procfile) if procfile else {}
    if len(listed | named) > _MOST_SERVICES:
        raise InputError(f"there are more services than the limit of {_MOST_SERVICES}. Leave some out.")
    ports = tuple(dict.fromkeys(free_port))
    return Services(
        named=named, procfile=procfile, listed=listed, free_ports=ports, ready=ready, idle=idle, settle=settle
    )


def with_ports(text: str, ports: Mapping[str, int]) -> str:
    """Fills in $NAME and ${NAME} for text that no shell reads. Other names are left as they are."""
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda found: str(ports.get(found[1] or found[2], found[0])), text)


def _read_procfile(path: Path) -> dict[str, str]:
    commands: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path, _MAX_PROCFILE).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := re.fullmatch(rf"({_NAME})\s*:\s*([^\0]+)", line)):
            raise InputError(
                f"{path}:{number}: write NAME: COMMAND on one line, such as `worker: rq worker`."
            )
        if commands.setdefault(name := match[1].lower(), match[2]) != match[2]:
            raise InputError(f"{path}:{number}: a second service is called {name}. Rename or remove one.")
    if not commands.keys() - {RELEASE}:
        raise InputError(f"{path}: names no service. Add a line such as `worker: rq worker`.")
    return commands
