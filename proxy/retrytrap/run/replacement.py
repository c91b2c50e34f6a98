"""--force: records beside each old cassette, and replaces it only once the run has succeeded."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from retrytrap.cassette.journal import check_target, sync_folder
from retrytrap.model.errors import InputError
from retrytrap.model.results import Check, Report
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

    def settle(self, report: Report, *, succeeded: bool) -> Report:
        """Gives the report with the names that its cassettes now have."""
        renamed = {}
        for target, draft in self._drafts.items():
            if not (succeeded and draft.exists()):
                why = "nothing was recorded in its place" if succeeded else "this run did not succeed"
                report.checks.append(self._kept(target, why))
                continue
            try:
                os.replace(draft, target)
            except OSError as error:
                report.checks.append(self._kept(target, f"it cannot be replaced ({error.strerror})"))
            else:
                sync_folder(target.parent)
                renamed[draft.name] = target.name
        return _with_names(report, renamed) if renamed else report

    def _kept(self, target: Path, why: str) -> Check:
        title = f"the old {target} was kept, because {why}"
        return Check(level="warning", code="kept", title=title, advice=self._whereabouts(target).strip())

    def _whereabouts(self, target: Path) -> str:
        draft = self._drafts[target]
        return f" This run's recording is {draft}." if draft.exists() else ""


def has_succeeded(report: Report) -> bool:
    """Whether the run was whole, and either passed or caught a duplicate, which is an incident worth having."""
    convicts = any(finding.kind == "duplicate" for finding in report.findings)
    is_spoilt = any(
        check.level in ("error", "inconclusive") or (check.level == "fail" and check.code in _AGENT_FAILED)
        for check in report.checks
    )
    return report.result == "pass" or (report.result == "fail" and convicts and not is_spoilt)


def _with_names(report: Report, renamed: dict[str, str]) -> Report:
    """Steps and titles name files too. A draft's name is random, so nothing else holds it."""
    text = json.dumps(msgspec.to_builtins(report))
    for old, new in renamed.items():
        text = text.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
    return msgspec.convert(json.loads(text), Report)
