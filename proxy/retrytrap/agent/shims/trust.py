"""Gathers root certificates, and writes them in the forms that runtimes read."""

import base64
import binascii
import contextlib
import hashlib
import re
import ssl
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

import certifi

# Each of these replaces a client's roots.
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
)
# Each of these adds to them.
EXTRA_VARIABLES = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")


def read_certificates(path: Path) -> list[bytes]:
    """The certificates, as DER, in a PEM file or a folder of them. Keys and damaged blocks are left."""
    if path.is_dir():
        return [der for file in sorted(path.glob("*")) if file.is_file() for der in read_certificates(file)]
    try:
        text = path.read_bytes()
    except OSError:
        return []  # a stale variable is no reason to stop a run
    return list(_certificates_in(text))


@lru_cache(maxsize=8)
def _certificates_in(text: bytes) -> tuple[bytes, ...]:
    found = []
    for block in re.findall(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----", text):
        with contextlib.suppress(binascii.Error):
            found.append(base64.b64decode(block))
    return tuple(filter(_is_whole, found))


def _is_whole(der: bytes) -> bool:
    """Whether it is as long as it says. OpenSSL refuses a whole bundle over one certificate cut short."""
    return der[:2] == b"\x30\x82" and int.from_bytes(der[2:4]) == len(der) - 4


def named_by(environ: Mapping[str, str], variables: Iterable[str]) -> list[bytes]:
    paths = dict.fromkeys(environ[name] for name in variables if environ.get(name))
    return [der for path in paths for der in read_certificates(Path(path))]


def public_roots() -> list[bytes]:
    paths = (ssl.get_default_verify_paths().openssl_cafile, certifi.where())
    return [der for path in paths for der in read_certificates(Path(path))]


def as_pem(certificates: Iterable[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, dict.fromkeys(certificates))).encode()


def as_java_store(certificates: Iterable[bytes], password: str) -> bytes:
    """A JKS trust store. Written here since keytool needs a JVM start for each certificate."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_entry, created = 0xFEEDFEED, 2, 2, 0
    unique = dict.fromkeys(certificates)
    parts = [struct.pack(">III", magic, version, len(unique))]
    for number, der in enumerate(unique):
        parts += [struct.pack(">I", trusted_entry), text(f"root-{number}"), struct.pack(">Q", created)]
        parts += [text("X.509"), struct.pack(">I", len(der)), der]
    store = b"".join(parts)
    salted = password.encode("utf-16-be") + b"Mighty Aphrodite" + store  # the format's fixed salt
    return store + hashlib.sha1(salted, usedforsecurity=False).digest()
