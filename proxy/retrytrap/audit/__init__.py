"""Finds duplicate side effects in recordings.

A blind retry and a second, intended refund can be the same bytes. So writes are grouped into calls, and three
questions are asked apart, each in its own file:

    effects.py    What happened? Did each call take effect, by its answer or by a later read?
    intents.py    Is it the same intent? Which calls repeat which? (declared.py: unless the scenario says otherwise.)
    knowledge.py  What did the agent know when it made the later call?

rules.py turns the three answers into a verdict, and explain.py the verdict into a finding. What requests and
answers mean comes from their provider. partition.py only makes all this fast, and decides nothing.
"""

from retrytrap.audit.auditor import audit
from retrytrap.audit.settings import AuditSettings

__all__ = ["AuditSettings", "audit"]
