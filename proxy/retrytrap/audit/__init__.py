"""Finds duplicate side effects in recordings."""

from retrytrap.audit.settings import AuditSettings

__all__ = ["AuditSettings"]
