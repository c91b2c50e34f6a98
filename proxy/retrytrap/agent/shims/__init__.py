"""Makes the folder that an agent needs: the certificates to trust, and the shims in files/.

HTTPS_PROXY is not enough. Some clients ignore it, and several of Stripe's SDKs trust only their own roots. A
shim is a small file that corrects this from inside the agent. Each runtime has a variable that makes it load
one before the agent's code (environment.py sets them), so the agent needs no change. A shim adds our
certificate authority and never turns verification off. It also loads any hook of the user's that it replaces.

The folder holds no secret, so it can be mounted into a container or copied to another host.
"""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from retrytrap.agent.shims import trust
from retrytrap.formats.folders import scratch_folder
from retrytrap.model.errors import InputError

CA = "ca.pem"  # ours alone
BUNDLE = "bundle.pem"  # ours, the user's and the public roots
EXTRA = "extra.pem"  # ours and the user's, for runtimes that add to their own roots
JAVA_STORE = "bundle.jks"
JAVA_PASSWORD = "changeit"


def install(base: Mapping[str, str], ca: Path) -> Path:
    """Write the folder beside the CA. It is named for its content, so runs can share it."""
    ours = trust.read_certificates(ca)
    if not ours:
        raise InputError(f"{ca} holds no certificate. Delete its folder, and a new CA will be made.")
    bundle = (
        ours + trust.named_by(base, trust.BUNDLE_VARIABLES + trust.EXTRA_VARIABLES) + trust.public_roots()
    )
    extra = ours + trust.named_by(base, trust.EXTRA_VARIABLES)
    files, digest = _contents(tuple(ours), tuple(bundle), tuple(extra))
    folder = ca.absolute().parent / f"agent-{digest[:12]}"
    if os.pathsep in str(folder):
        raise InputError(
            f"{ca.parent} cannot go on a search path. Use a folder with no {os.pathsep!r} in it."
        )
    try:
        _write_folder(folder, files)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Make its parent writable.") from None
    return folder


@lru_cache(maxsize=1)  # every trial of a search asks for the same
def _contents(
    ours: tuple[bytes, ...], bundle: tuple[bytes, ...], extra: tuple[bytes, ...]
) -> tuple[Mapping[str, bytes], str]:
    """The files by name, and their digest."""
    sources = sorted(path for path in Path(__file__).with_name("files").iterdir() if path.is_file())
    files = {
        CA: trust.as_pem(ours),
        BUNDLE: trust.as_pem(bundle),
        EXTRA: trust.as_pem(extra),
        JAVA_STORE: trust.as_java_store(bundle, JAVA_PASSWORD),
        **{path.name: path.read_bytes() for path in sources},
    }
    return files, hashlib.sha256(b"\0".join(files.values())).hexdigest()


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Each file appears whole, even when several runs start at once or a cleaner has removed some."""
    missing = [name for name in files if not (folder / name).exists()]
    if not missing:
        return
    folder.mkdir(exist_ok=True)
    with scratch_folder(folder.parent) as drafts:
        for name in missing:
            draft = Path(drafts, name)
            draft.write_bytes(files[name])
            draft.replace(folder / name)
