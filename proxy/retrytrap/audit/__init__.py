"""Finds duplicate side effects in recordings. Begin with rules.py, which holds the theory and the verdicts.

    calls.py, effects.py   What happened? Did each call take effect, by its answer or by a later read?
    intents.py             Is it the same intent? (look_alikes.py: with no doubt. declared.py: by the scenario.)
    knowledge.py           What did the agent know when it made the later call?
    books.py               Do the twin's own books agree?

explain.py turns a verdict into a finding. What requests and answers mean comes from their provider. partition.py
only makes all this fast, and decides nothing.
"""

from retrytrap.audit.auditor import audit
from retrytrap.audit.settings import AuditSettings

__all__ = ["AuditSettings", "audit"]
