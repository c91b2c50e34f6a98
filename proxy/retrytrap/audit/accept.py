"""The accept file: one finding's id to a line, and after it whatever reason the reviewer gives."""

import re
from pathlib import Path

from retrytrap.formats.files import read_text
from retrytrap.model.errors import InputError

MAX_ACCEPT = 16 * 2**20


def read_accepted(path: Path) -> frozenset[str]:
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
