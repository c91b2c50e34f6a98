"""Finds duplicate side effects in recordings.

attempts: what one write did, and what the agent was told.  ledger: which writes could be related.
evidence: what reads showed.  deeds: attempts, grouped into calls and settled.
intents, declared: which calls repeat which.  rules: the verdict.  explain: the finding.
"""

from retrytrap.audit.auditor import audit
from retrytrap.audit.settings import AuditSettings

__all__ = ["AuditSettings", "audit"]
