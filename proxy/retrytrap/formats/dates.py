"""Dates as APIs and recorders write them."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def parse_date(text: str) -> float | None:
    """Unix time, from ISO 8601 or from the form that HTTP and email use. A date with no zone is in UTC."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
