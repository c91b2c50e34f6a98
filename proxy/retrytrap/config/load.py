"""Finds and reads the settings file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from retrytrap.config.schema import Config
from retrytrap.formats.text_files import read_text
from retrytrap.formats.validation import Mistake, Place, conform
from retrytrap.model.errors import InputError

MAX_CONFIG = 2**20

_TOOL = ("tool", "retrytrap")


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
