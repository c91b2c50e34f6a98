"""Takes secrets out of everything that is stored or printed."""

from retrytrap.redact.credentials import credential_of, replayable_env, secrets_in, stripe_mode
from retrytrap.redact.redactor import Redactor
from retrytrap.redact.settings import RedactSettings

__all__ = ["RedactSettings", "Redactor", "credential_of", "replayable_env", "secrets_in", "stripe_mode"]
