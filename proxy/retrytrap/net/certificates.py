"""The certificate authority that agents are told to trust. No system trust store is touched."""

import os
from pathlib import Path

from mitmproxy.certs import CertStore
from mitmproxy.options import CONF_BASENAME

from retrytrap.formats.files import home_folder, scratch_folder
from retrytrap.model.errors import InputError


def ensure_ca() -> Path:
    """The path of the authority's certificate, which is made on first use."""
    folder = home_folder() / "ca"
    certificate = folder / f"{CONF_BASENAME}-ca-cert.pem"
    try:
        if not certificate.exists():
            _create(folder)
    except OSError as error:
        # Renaming onto a folder fails when another first run got there before us, and then we use its.
        if not os.path.exists(certificate):
            raise InputError(
                f"{folder}: cannot create the certificate authority ({error.strerror})."
                " Remove that folder, or set RETRYTRAP_HOME to one that you can write."
            ) from None
    return certificate


def _create(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as draft:
        CertStore.create_store(draft, CONF_BASENAME, 2048, organization="retrytrap", cn="retrytrap")
        draft.rename(folder)
