"""Judges recordings that a test has made in memory."""

from types import SimpleNamespace

from retrytrap.config.schema import Config
from retrytrap.history import History
from retrytrap.judge import judge_recordings
from retrytrap.judge.audit import audit as auditor
from retrytrap.judge.verdict import totals
from retrytrap.report.findings import finding_of
from retrytrap.report.verdicts import report_of


def judge(recordings, config):
    return report_of(judge_recordings(recordings, config).verdict)


def audit(recordings, providers, settings, effects=False):
    """The anomalies alone, with no rule about the run."""
    history = History(recordings, Config(audit=settings), providers)
    found = auditor(history, [run.expect.effects or [] for run in history.runs], settings.window)
    return SimpleNamespace(
        findings=list(map(finding_of, found.anomalies)),
        totals=totals(found.anomalies),
        disagreements=found.disagreements,
        coverage=history.coverage,
        effects=history.effects if effects else None,
    )
