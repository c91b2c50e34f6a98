"""Small tools for text that other people wrote and we display."""

# Not "printable", but harmless, and part of some scripts and emoji: no-break space and the two joiners.
_HARMLESS = "\u00a0\u200c\u200d"


def safe(text: str) -> str:
    r"""One line, fit for a terminal, XML and UTF-8: what could act or hide is spelled out, as \x1b."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in text)


def safe_lines(text: str) -> list[str]:
    """As `safe`, for text whose line breaks matter."""
    lines = text.rstrip("\r\n").split("\n")
    return [safe(line.removesuffix("\r").replace("\t", "    ")) for line in lines]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
