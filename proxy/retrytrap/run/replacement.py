"""--force: records beside each old cassette, and replaces it only once the run has succeeded."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from retrytrap.cassette.journal import check_target, sync_folder
from retrytrap.judge.verdict import Kept, Verdict, told
from retrytrap.model.errors import InputError
from retrytrap.pipeline.cassettes import new_draft
from retrytrap.run.options import Options

_AGENT_FAILED = ("agent-failed", "exit")


class Replacement:
    def __init__(self, targets: Sequence[Path], options: Options) -> None:
        for path in targets:
            check_target(path, options.force)
        # One that the run reads gets no draft, so that the listeners refuse it.
        read = [
            *(options.model.files if options.model else ()),
            *([options.replay.path] if options.replay else ()),
        ]
        old = [path for path in targets if path.exists() and not any(map(path.samefile, read))]
        self._drafts = {path: new_draft(path) for path in old}
        self.paths = [self._drafts.get(path, path) for path in targets]  # where to record

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            kept = (f"The old {target} was kept.{self._whereabouts(target)}" for target in self._drafts)
            raise InputError(" ".join([str(error), *kept])) from None

    def settle(self, verdicts: Sequence[Verdict], *, interrupted: bool = False) -> None:
        """Leaves the verdicts with the names that their cassettes now have, and a remark on any that was kept."""
        succeeded = not interrupted and all(map(_has_succeeded, verdicts))
        sources = {source.path: source for verdict in verdicts for source in verdict.sources}
        for target, draft in self._drafts.items():
            why = "failed" if not succeeded else "" if draft.exists() else "empty"
            if not why:
                try:
                    os.replace(draft, target)
                except OSError as error:
                    why = str(error.strerror)
            if why:
                verdicts[-1].remarks.append(
                    told("kept", Kept(target, why, draft if draft.exists() else None))
                )
                continue
            sync_folder(target.parent)
            if source := sources.get(str(draft)):
                source.path = str(target)

    def _whereabouts(self, target: Path) -> str:
        draft = self._drafts[target]
        return f" This run's recording is {draft}." if draft.exists() else ""


def _has_succeeded(verdict: Verdict) -> bool:
    """Whether the run was whole, and either passed or caught a duplicate, which is an incident worth having."""
    convicts = any(anomaly.kind == "duplicate" for anomaly in verdict.anomalies)
    is_spoilt = any(
        each.level in ("error", "inconclusive") or (each.level == "fail" and each.code in _AGENT_FAILED)
        for each in verdict.remarks
    )
    return verdict.result == "pass" or (verdict.result == "fail" and convicts and not is_spoilt)
