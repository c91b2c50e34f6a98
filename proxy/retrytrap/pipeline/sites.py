"""Which line of the user's code made a request.

Before a request leaves the agent, a shim appends a line to a file that we name: a digest of the request, a name
for this call into the library, a digest of the user's code, and `agent.py:12` with its callers, after tabs. The request
itself is not touched, so none of this can reach an upstream, spoil a signature or affect a match.
"""

import hashlib
from collections import deque
from typing import IO

from msgspec.structs import replace

from retrytrap.model.http import Request
from retrytrap.model.recording import Site

VARIABLE = "RETRYTRAP_SITES"
# A bound is needed because requests that bypass the proxy are reported too, and never arrive.
_MOST_AWAITED = 10_000
_MOST_BYTES = 2**18
_LONGEST_LINE = 200
_MOST_LINES = 6


class Sites:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._unfinished = b""
        self._invocations: dict[str, int] = {}  # calls are numbered, so that equal runs give equal cassettes
        self._awaited: dict[str, deque[Site | None]] = {}

    def of(self, request: Request) -> Site | None:
        self._read()
        # Only the last segment of the path counts, since a base URL may put others before it.
        name = f"{request.method} {request.path.rpartition('/')[2]} {request.header('idempotency-key')}"
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
        if not (sites := self._awaited.pop(digest, None)):
            return None
        site = sites.popleft()
        if sites:
            # Equal requests from different lines may come in any order, and no line is better than a wrong one.
            if sites[0] != site or sites[-1] != site:
                stacks = {each and (each.line, each.callers) for each in (site, *sites)}
                site = replace(site, invocation=0) if site and len(stacks) == 1 else None
                sites = deque([site] * len(sites))
            self._awaited[digest] = sites
        return site

    def _read(self) -> None:
        *lines, self._unfinished = (self._unfinished[-_MOST_BYTES:] + self._file.read(_MOST_BYTES)).split(
            b"\n"
        )
        for text in lines:
            digest, _, rest = text.decode(errors="replace").partition(" ")
            name, _, rest = rest.partition(" ")
            code, _, stack = rest.partition(" ")
            line, *callers = (each[-_LONGEST_LINE:] for each in stack.split("\t")[:_MOST_LINES])
            invocation = self._invocations.setdefault(name, len(self._invocations) + 1)
            site = Site(line, invocation, tuple(callers), code) if line else None
            self._awaited.setdefault(digest, deque(maxlen=_MOST_AWAITED)).append(site)
            if len(self._awaited) > _MOST_AWAITED:
                del self._awaited[next(iter(self._awaited))]
