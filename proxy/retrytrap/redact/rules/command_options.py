"""Secrets that a command's options name, whether the command is a list of words or a line of text."""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import Edit, shifted
from retrytrap.redact.rules import heuristics
from retrytrap.redact.rules.field_names import UNNAMED, FieldKind, FieldNames, path_of
from retrytrap.redact.rules.named_values import NamedValues

CONTEXT = 200  # how far before an option its program is looked for

OPTION = re.compile(r"--[A-Za-z][\w-]{0,40}|-[a-z][a-z_-]{2,40}(?![^=])|-[A-Za-z]{0,4}[uU]|-[apPw]")
# Between an option and its value there may be a space, `=`, the commas and quotes of a list, or nothing.
_OPTION_IN_TEXT = re.compile(
    r"-(?<![\w-]-)(?:(?:-[A-Za-z][\w-]{0,40}+|[a-z][a-z_-]{2,40}+|[A-Za-z]{0,4}[uU]|[apPw])"
    r"(?P<gap>[ =]|[\"'], ?(?=[\"']))|[uUpP])"
)
_WORD = re.compile(
    r"'([^'\r\n]{0,4096}+)'|\"([^\"\r\n]{0,4096}+)\"|((?:[^\s\"'`\\\x1b]|\\[^\"nrt]){1,4096}+)"
)
_LOGIN_OPTION = re.compile(r"-[A-Za-z]{0,4}[uU]|-a|--(?:[\w-]+-)?(?:user|auth|login|creds|credentials)")
_SWITCH = re.compile(r"--(?:no|ask|prompt|skip|show|use)-")
_PASSWORD_PROGRAMS = {
    "-p": re.compile(r"\b(?:mysql\w*|mariadb|mongo\w*|(?:docker|podman|az) login)\b[^\n;|&]*$|\bsshpass\W*$"),
    "-P": re.compile(r"\b(?:sqlcmd|bcp|isql|(?:un)?zip|mosquitto_\w+|ipmitool)\b[^\n;|&]*$"),
    "-w": re.compile(r"\bldap[a-z]+\b[^\n;|&]*$"),
    "-a": re.compile(r"\bredis-cli\b[^\n;|&]*$"),
}
# To these, `a:b` after such an option is a user and a group, a host and a file, or the like.
_OTHER_PROGRAMS = re.compile(
    r"\b(?:(?:docker|podman|nerdctl|kubectl|rsync|cp|git|sudo)\b(?:(?!curl|http)[^\n;|&])*|python[0-9.]*\W*)$"
)
# To these `-p` is a folder, a project or a package. To others it is a password if it looks like one.
_OTHER_PROGRAMS_P = re.compile(
    r"\b(?:mkdir|cp|scp|rsync|git|compose|cargo|dotnet|pytest|tsc|virtualenv)\b[^\n;|&]*$"
)
_NO_LOGIN = re.compile(r"[0-9]+:[0-9]+$|[+%]|\$\(|[^:]*://")
# A variable, another option, or a manual's words: "--password TEXT", "pass --token to log in".
_NO_VALUE = re.compile(
    r"\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|\$\(.*|[<{\[].*|--?[a-z-]+|\W*"
    r"|(?:[A-Z]+_)*(?:TEXT|STRING|STR|VALUE|ARG|PASSWORD|PASS|TOKEN|KEY|SECRET)"
    r"|(?:a|an|and|are|argument|as|flag|for|if|in|instead|is|must|on|option|or|the|to|was|when|with)\W*"
)


class CommandOptions:
    def __init__(self, names: FieldNames, values: NamedValues) -> None:
        self._names = names
        self._values = values

    def in_text(self, text: str) -> Iterator[Edit]:
        position = 0
        while match := _OPTION_IN_TEXT.search(text, position):
            position = match.end()
            option = match[0].removesuffix(match["gap"] or "")
            if self._may_name_secret(option) and (word := _WORD.match(text, position)):
                group = word.lastindex or 0
                value = word[group].rstrip(";)") if group == 3 else word[group]
                before = text[max(match.start() - CONTEXT, 0) : match.start()]
                if not _NO_VALUE.fullmatch(value) and (
                    edits := self.argument(before, option, value, is_joined=not match["gap"])
                ):
                    yield from shifted(edits, word.start(group))
                position = word.end() if group == 3 else position

    def _may_name_secret(self, option: str) -> bool:
        if option in _PASSWORD_PROGRAMS or _LOGIN_OPTION.fullmatch(option):
            return True
        return not _SWITCH.match(option) and self._names.kind(path_of(option)) not in UNNAMED

    def argument(self, before: str, option: str, value: str, *, is_joined: bool = False) -> list[Edit]:
        """The edits for an option's value. `before` is the command up to the option."""
        if not self._may_name_secret(option):
            return []
        if (programs := _PASSWORD_PROGRAMS.get(option)) and programs.search(before):
            return self._values.named(FieldKind.PASSWORD, value)
        starts_word = not is_joined or before.endswith((" ", '"', "'"))
        follows_program = starts_word and not _OTHER_PROGRAMS_P.search(before)
        if option == "-p" and follows_program and not re.search("[:/]", value):
            return self._values.following(FieldKind.PASSWORD, value, is_linked=is_joined)
        if _LOGIN_OPTION.fullmatch(option) and _is_login(before, value):
            return self._values.login(value)
        return self._values.named(self._names.kind(path_of(option)), value)


def _is_login(before: str, value: str) -> bool:
    if ":" not in value:
        return "curl" in before and heuristics.is_random(value) and value.isalnum()  # a key, with no password
    user, _, password = value.partition(":")
    if (
        _NO_LOGIN.match(value)
        or user == password
        or (password.startswith("$") and _NO_VALUE.fullmatch(password))
    ):
        return False
    return not _OTHER_PROGRAMS.search(before) or (heuristics.is_distinctive(password) and "/" not in password)
