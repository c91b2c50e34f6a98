"""Guesses from the look of a value, where its name or prefix leaves a doubt."""

import re

# The least length of a secret that is looked for by its value. A shorter one would match all over a recording.
SHORTEST = 8

_OBJECT_ID = re.compile(
    r"(?:[bc]?tok|cvctok|pii|pm|src|card|ba|ch|py|pi|seti|re|cus|acct|sub|in|evt|txn|tr|po|iauth|txi)_\w+"
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]{0,15}|[A-Z]{1,8}|[0-9]{1,8}|[A-Za-z]{0,7}[0-9]{1,4}(?:[A-Za-z]{1,2}[0-9]?)?")
_FLAG = re.compile(r"true|false|null|none|yes|no|on|off|-?[0-9]{1,2}", re.IGNORECASE)
_QUANTITY = re.compile(r"-?(?:[0-9]{1,4}|[0-9]{1,12}(?:\.[0-9]{1,20}|(?:\.[0-9]{1,20})?[eE][+-][0-9]{1,3}))")
_OPAQUE = re.compile(r"[\w+/=.~!-]+")
_ID_PART = re.compile(
    rf"^[a-z]{{2,}}[-_/.]|\.[a-z0-9]{{2,4}}$|(?i:{_UUID.pattern})|^[A-Z]{{2}}[0-9a-f]{{32}}$"
)
_NO_VALUE = re.compile(r"^(?:[-/~.%@{\[(]|\$[{(A-Z_]+\b)|\s|://|:$|=\w|\w[(\[]|@[\w-]+\.[a-z]")
_FILE_PATH = re.compile(r"(?:~|\.\.?|[A-Za-z]:|/[A-Z]?[a-z]{2,12})(?:[/\\][\w .@+~-]*+)++")


def is_object_id(value: str) -> bool:
    """Stripe's ids and test values, such as tok_visa, which verdicts depend on."""
    return _OBJECT_ID.fullmatch(value) is not None and "_secret_" not in value


def is_distinctive(value: str) -> bool:
    """Whether a value is unlikely to turn up by chance, as a word or an amount would."""
    has_letters = value.lower() != value.upper()
    if len(value) >= 16 and value not in (value.lower(), value.upper()):
        return True
    return len(value) >= SHORTEST and has_letters and re.search(r"[\d@]", value) is not None


def is_distinctive_password(value: str) -> bool:
    """Whether a password can be recognised without its name. A long phrase can, though it is only words."""
    return len(value) >= 16 or is_distinctive(value)


def is_random(value: str) -> bool:
    """Whether it is long and wordless, as a key is."""
    if len(value) < 16 or is_object_id(value) or is_slug(value) or re.search(r"[\s@]", value):
        return False
    return is_distinctive(value)


def is_opaque(value: str) -> bool:
    """Random, and with nothing that an id would have: a UUID, a file's extension, or a prefix such as `cs_`."""
    if not _OPAQUE.fullmatch(value) or _ID_PART.search(value) or not is_random(value):
        return False
    return sum(map(str.isdigit, value)) > 1 and (len(value) >= 24 or not value.isupper())


def is_one_value(word: str) -> bool:
    """Whether it is no path, address, id, variable or piece of code."""
    return not _NO_VALUE.search(word) and not is_object_id(word)


def is_made_up(word: str) -> bool:
    """Whether it could be a password, and could not be a word or the name of something."""
    if len(word) < 6 or word.lower() == word.upper() or (word.islower() and is_slug(word)):
        return False
    return re.search(r"[0-9]|[!@#$%^&*].", word) is not None


def is_slug(value: str) -> bool:
    """Words joined by dashes or the like, such as `acme-q3-2025-earnings`."""
    words = re.split(r"[-_.]", value)
    is_wordy = any(len(word) > 2 and word.isalpha() and not word.isupper() for word in words)
    return is_wordy and len(words) > 1 and all(map(_WORD.fullmatch, words))


def is_uuid(value: str) -> bool:
    return _UUID.fullmatch(value) is not None


def is_flag(value: str) -> bool:
    return _FLAG.fullmatch(value) is not None


def is_quantity(value: str) -> bool:
    """A small count or a decimal."""
    return _QUANTITY.fullmatch(value) is not None


def is_file_path(value: str) -> bool:
    """Stricter than a leading slash, which one base64 secret in 64 has too."""
    return _FILE_PATH.fullmatch(value) is not None
