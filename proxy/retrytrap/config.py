"""A project's settings: retrytrap.toml, or [tool.retrytrap] in pyproject.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retrytrap.audit import AuditSettings
from retrytrap.documents import read_text
from retrytrap.errors import InputError
from retrytrap.model import normalise_host
from retrytrap.profiles import ApiSpec
from retrytrap.redact import RedactSettings
from retrytrap.replay import ReplaySettings
from retrytrap.validation import Mistake, Place, conform

MAX_CONFIG = 2**20

_TOOL = ("tool", "retrytrap")


class Config(Struct, kw_only=True, forbid_unknown_fields=True):
    redact: RedactSettings = msgspec.field(default_factory=RedactSettings)
    replay: ReplaySettings = msgspec.field(default_factory=ReplaySettings)
    audit: AuditSettings = msgspec.field(default_factory=AuditSettings)
    apis: list[ApiSpec] = []
    allow_writes: list[str] = []  # hosts whose writes may be repeated

    def __post_init__(self) -> None:
        for host in self.allow_writes:
            if not re.fullmatch(r"[\w.*:\[\]-]+", host):
                raise ValueError(f"`allow_writes` takes host names, such as api.example.com, not {host!r}")
        self.allow_writes = [normalise_host(host) for host in self.allow_writes]
        # An idempotency header may be named like a credential, and verdicts need it as it is.
        keys = (re.sub(r"(?i)^header:\s*", "", api.key) for api in self.apis)
        headers = [key for key in keys if re.fullmatch(r"[\w-]*-\w+", key) and key not in self.redact.keep]
        self.redact = replace(self.redact, keep=(*self.redact.keep, *headers))


def load_config(path: Path | None) -> Config:
    """Reads the file given, or else the nearest one from the current folder upwards."""
    if path:
        return _parse(read_text(path, MAX_CONFIG), path) or Config()
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "retrytrap.toml", folder / "pyproject.toml"):
            if path.is_file():
                text = read_text(path, MAX_CONFIG)
                # A pyproject.toml that never names us is not ours to find fault with.
                if (path.stem == "retrytrap" or "retrytrap" in text) and (config := _parse(text, path)):
                    return config
    return Config()


def _parse(text: str, path: Path) -> Config | None:
    """None for a pyproject.toml that has no table of ours."""
    try:
        data: Any = tomllib.loads(text)
        place: Place = ()
        if isinstance(data.get("tool"), dict) and "retrytrap" in data["tool"]:
            data, place = data["tool"]["retrytrap"], _TOOL
        elif path.name == "pyproject.toml":
            return None
        return conform(data, Config, place)
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: this is nested too deeply") from None
    except Mistake as mistake:
        raise InputError(f"{path}:{_line_of(text, mistake.place)}: {mistake}") from None


def _line_of(text: str, place: Place) -> int:
    """The line of the table or key that comes nearest to the place, since tomllib keeps no positions."""
    best, best_depth = 1, 0
    table: Place = ()
    latest: dict[Place, int] = {}  # for each [[array]], the index of its latest table
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*(\[\[?)([^\[\],]+)\]\]?\s*(?:#|$)", line):
            *parents, last = _keys(header[2])
            table = ()
            for key in parents:
                table += (key, latest[(*table, key)]) if (*table, key) in latest else (key,)
            table += (last,)
            if header[1] == "[[":
                latest[table] = latest.get(table, -1) + 1
                table += (latest[table],)
            here = table
        elif "=" in line:
            here = (*table, *_keys(line.partition("=")[0]))
        else:
            continue
        depth = min(len(here), len(place))
        if here[:depth] == place[:depth] and depth > best_depth:
            best, best_depth = number, depth
    return best


def _keys(dotted: str) -> list[str]:
    return [key.strip().strip("\"'") for key in dotted.split(".")]
