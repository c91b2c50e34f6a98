"""Takes secrets out of everything that is stored or printed. Forwarded bytes are never changed.

What is found. `Redactor` takes a message apart: URL, headers, body. `Scanner` decodes each layer of a text (a form
may hold JSON that holds a URL) and asks of each value, in this order:

1. Does its field's name say that it is secret (`password`, `cvc`, the user's `fields`)? Then that decides.
2. If not, does it hold something that shows by itself: a vendor's key, a token in a URL's path, a secret that is
   already known, one of the user's patterns, a card number or IBAN, or a value that nearby text names
   (`--password x`)? All of these are tried. Where they overlap, the first and longest wins.

A secret that was found by its name becomes known, and is then found under any name for the rest of the run.

What replaces it. A placeholder: a hash for a key, a mask for a number, a mark for a password (see
`placeholders`). Each is an `Edit`, carried back through the layers of escapes, so every other byte stays.

Why replay still works. A placeholder is the same in every run and is never redacted again. The agent's requests
are redacted before they are matched, so the secret, or the placeholder that a replayed answer gave for it, matches
the recorded request. Where only one of the two runs knew a value for a secret, or their tags come from two machines,
`replay.placeholders` compares what both show. The audit rests on the same fact: a write and its retry are redacted
alike, and two different values are not.

`rules/` says what is secret, and `leaves` and `binary` where values lie. `workers`, `windows` and `message_cache` keep
a long body from holding up a run, and `prefilter` spares most bodies the scan.
"""

from retrytrap.redact.credentials import credential_of, replayable_env, secrets_in, stripe_mode
from retrytrap.redact.redactor import Redactor
from retrytrap.redact.settings import RedactSettings

__all__ = ["RedactSettings", "Redactor", "credential_of", "replayable_env", "secrets_in", "stripe_mode"]
