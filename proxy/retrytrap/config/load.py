"""Finds and reads the settings file, and reads the accept file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from retrytrap.config.schema import Config
from retrytrap.formats.files import read_text
from retrytrap.formats.validation import KeyPath, Mistake, conform
from retrytrap.model.errors import InputError

MAX_CONFIG = 2**20
MAX_ACCEPT = 16 * 2**20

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
    """Returns None for a pyproject.toml that has no table of ours."""
    try:
        data: Any = tomllib.loads(text)
        key_path: KeyPath = ()
        if isinstance(data.get("tool"), dict) and "retrytrap" in data["tool"]:
            data, key_path = data["tool"]["retrytrap"], _TOOL
        elif path.name == "pyproject.toml":
            return None
        return conform(data, Config, key_path)
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: this is nested too deeply") from None
    except Mistake as mistake:
        raise InputError(f"{path}: {mistake}") from None


def read_accepted(path: Path) -> frozenset[str]:
    """Each line has one finding's id, and after it whatever reason the reviewer gives."""
    accepted = set()
    for number, line in enumerate(read_text(path, MAX_ACCEPT).splitlines(), 1):
        if text := line.partition("#")[0].strip():
            if not (match := re.match(r"""["']?([0-9a-f]{12})\b""", text.lower())):
                raise InputError(
                    f"{path}:{number}: this line does not begin with a finding's id."
                    " Copy the 12 characters after `id` in the report, or make the line a # comment."
                )
            accepted.add(match[1])
    return frozenset(accepted)
