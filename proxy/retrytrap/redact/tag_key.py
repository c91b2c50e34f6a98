"""The key that tags are made with. It stays on this machine, so that a recording is no help in guessing."""

import os
import tempfile
from contextlib import suppress
from functools import cache

from retrytrap.formats.files import home_folder


@cache
def tag_key() -> bytes:
    """Made on first use. Where it cannot be kept, it lasts only as long as this process."""
    key = os.urandom(32).hex().encode()
    with suppress(OSError, RuntimeError):
        path = home_folder() / "redaction.key"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Of several first runs only one can make the link, and all use its key.
            with (
                tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft,
                suppress(FileExistsError),
            ):
                draft.write(key)
                os.link(draft.name, path)
        return path.read_bytes().strip() or key
    return key
