"""Finds the values that nearby words name as secret, in text of no known syntax."""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import FORM_VALUE, Edit, shifted
from retrytrap.redact.rules import heuristics
from retrytrap.redact.rules.field_names import (
    LABEL,
    NUMBERS,
    UNNAMED,
    VALUE,
    FieldKind,
    FieldNames,
    FieldPath,
    path_of,
)
from retrytrap.redact.rules.heuristics import is_distinctive, is_made_up, is_random
from retrytrap.redact.rules.named_values import NamedValues

_REACH = 200  # how far after a label its value may stand
_TEXT = ("text",)  # the parent of a name in prose, so that it is not taken for a request's top level

_URL_LOGIN = re.compile(r"://(([^\s/:@\"?#]*+)(?::([^\s/@\"]*+))?)@")
_NAME = re.compile(r"(?<![\w.\[\]-])([\w.\[\]-]{2,100}+)([\"']? {0,20}+(?:=>|[:=]) {0,20}+(?:b(?=[\"']))?)")
_VALUE = re.compile(
    r"\"([^\"\\\r\n]*+)(?!\\)|'([^'\\\r\n]*+)(?!\\)"
    r"|((?i:bearer |basic )?[^\s\x00-\x1f\"'\\&,;<>()\[\]{}]*+)(?!\\[^\"nr])"
)
# A tag, and the text after it.
_NODE = re.compile(
    r"<(?P<closing>/?)(?:[\w.-]{1,50}+:)?(?P<tag>[\w.-]{1,100}+)(?P<attributes>[^<>]{0,2000}+)>\s*+"
    r"(?:<!\[CDATA\[(?P<data>(?:[^\]]|\](?!\]>))*+)|(?P<text>[^<]*+))"
)
_BOUNDARY = re.compile(r"[<{}]|\n *+[-\n]")
_LABEL_ATTRIBUTE = re.compile(r"\s(?i:name|key)=[\"']([^\"']*+)")
_CAPTIONS = ("a", "button", "label")  # their text is not their value
_NOUNS = ("password", "passcode", "passphrase", "pin", "otp", "code", "key", "token", "secret", "bearer")
# Each spelling is listed, since a search that ignores case cannot skip ahead.
_SENTENCE = re.compile(
    f"(?P<noun>{'|'.join(spelled(noun) for noun in _NOUNS for spelled in (str.lower, str.title, str.upper))})"
    r"(?: \([\w ]{1,30}+\)| for(?: [^\s\":]{1,60}+){1,3}?(?= is| has|:))?"
    r"(?P<link>:| -|(?: has been| was| is)? (?:set|reset|changed) to| is(?: now)?| was|[\"'],(?= ?b?[\"']))?"
    r"(?:b(?=[\"'])|[:\s*`]|&nbsp;|</?[a-z][^<>\"]{0,200}+(?:\"[^<>\"]{1,500}+\"[^<>\"]{0,50}+){0,5}+>){1,60}+[\"']?"
    r"(?=(?P<word>[^\s\x00-\x1f\"'`<>\\]{4,500}+(?![^\s\x00-\x1f\"'`<>])))"
)
_TWO_WORDS = re.compile(r"(?:[\w-]+ )?[\w-]+$")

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
# The programs that take a password after each short option.
_PASSWORD_PROGRAMS = {
    "-p": re.compile(r"\b(?:mysql\w*|mariadb|mongo\w*|(?:docker|podman|az) login)\b[^\n;|&]*$|\bsshpass\W*$"),
    "-P": re.compile(r"\b(?:sqlcmd|bcp|isql|(?:un)?zip|mosquitto_\w+|ipmitool)\b[^\n;|&]*$"),
    "-w": re.compile(r"\bldap[a-z]+\b[^\n;|&]*$"),
    "-a": re.compile(r"\bredis-cli\b[^\n;|&]*$"),
}
# To these programs, `a:b` after such an option is a user and a group, a host and a file, or the like.
_OTHER_PROGRAMS = re.compile(
    r"\b(?:(?:docker|podman|nerdctl|kubectl|rsync|cp|git|sudo)\b(?:(?!curl|http)[^\n;|&])*|python[0-9.]*\W*)$"
)
# To these programs, `-p` is a folder, a project or a package. To others it is a password if it looks like one.
_OTHER_PROGRAMS_P = re.compile(
    r"\b(?:mkdir|cp|scp|rsync|git|compose|cargo|dotnet|pytest|tsc|virtualenv)\b[^\n;|&]*$"
)
_NO_LOGIN = re.compile(r"[0-9]+:[0-9]+$|[+%]|\$\(|[^:]*://")
# After an option, these are no value: a variable, another option, or a manual's words, as in
# "--password TEXT", "pass --token to log in".
_NO_VALUE = re.compile(
    r"\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|\$\(.*|[<{\[].*|--?[a-z-]+|\W*"
    r"|(?:[A-Z]+_)*(?:TEXT|STRING|STR|VALUE|ARG|PASSWORD|PASS|TOKEN|KEY|SECRET)"
    r"|(?:a|an|and|are|argument|as|flag|for|if|in|instead|is|must|on|option|or|the|to|was|when|with)\W*"
)


def logins_in(text: str) -> Iterator[re.Match[str]]:
    """The logins in URLs: `user:password`, or a key alone. The groups are the whole, the user and the password."""
    return (login for login in _URL_LOGIN.finditer(text) if login[3] or is_random(login[2]))


class NamesInText:
    """Finds the secrets that an assignment, a sentence, a URL or an XML element names."""

    def __init__(self, names: FieldNames, values: NamedValues) -> None:
        self._names = names
        self._values = values

    def sentence_edits(self, text: str) -> Iterator[Edit]:
        """The edits for text such as "your API key is x", "Bearer x" and `Password: <b>x</b>`."""
        for match in _SENTENCE.finditer(text):
            word, end = match["word"].rstrip(".,;)*"), match.end("noun")
            if (word.isalpha() and not is_distinctive(word)) or not (
                name := _TWO_WORDS.search(text, max(end - 40, 0), end)
            ):
                continue
            is_scheme = match["noun"] == "Bearer"
            kind = FieldKind.SECRET if is_scheme else self._names.kind(_TEXT + path_of(name[0]))
            if kind is not FieldKind.DOUBTFUL:
                is_linked = bool(match["link"]) or (is_scheme and len(word) >= 16)
                yield from shifted(self._values.following(kind, word, is_linked=is_linked), match.end())

    def url_edits(self, text: str) -> Iterator[Edit]:
        for login in logins_in(text):
            yield from shifted(self._values.login(login[1]), login.start(1))

    def edits(self, text: str) -> Iterator[Edit]:
        """The edits for `?token=x`, `API_KEY=x`, `"cvc": "x"`, `Vendor-Key: x`, `key="pin" value="x"` and XML."""
        if "<" in text:
            yield from self._element_edits(text)
        has_pairs = "val" in text.lower()
        label: FieldPath = ()
        # The latest label and the latest value, while each waits for the other.
        label_at = value_at = None
        position = 0
        while name := _NAME.search(text, position):
            position, path = name.end(), path_of(name[1])
            step = path[-1] if has_pairs and path else ""
            if VALUE.fullmatch(step):
                path, value_at = (path + label, None) if _are_together(label_at, name) else (path, name)
                label_at = None
            elif LABEL.fullmatch(step) and (value := _VALUE.match(text, position)):
                found = self._names.secret_name(value[value.lastindex or 0])
                if value_at and _are_together(value_at, name):
                    yield from self._value_edits(value_at, found)[0]
                elif found or step != "type":
                    label, label_at = found, name
            edits, position = self._value_edits(name, path)
            yield from edits

    def _value_edits(self, name: re.Match[str], path: FieldPath) -> tuple[list[Edit], int]:
        """The edits for what follows a name, and where the next name may start."""
        text = name.string
        is_header = "-" in name[1] and ":" in name[2] and name[1][0].isupper()
        in_query = name[2] == "=" and text[name.start() - 1 : name.start()] in ("?", "&", "#")
        kind = (self._names.header_kind if is_header else self._names.kind)(
            path if in_query else _TEXT + path
        )
        if kind in UNNAMED or not (value := _VALUE.match(text, name.end())):
            return [], name.end()
        start, raw = value.start(value.lastindex or 0), value[value.lastindex or 0]
        edits = []
        if in_query:
            edits = FORM_VALUE.restore(raw, self._values.named(kind, FORM_VALUE.decode(raw)))
        elif value[3] is None or _is_value(kind, name, raw, text[value.end() : value.end() + 2]):
            edits = self._values.named(kind, raw)
        return shifted(edits, start), value.end()

    def _element_edits(self, text: str) -> Iterator[Edit]:
        """An element is named by its tag, by an attribute, or by an element such as `<Name>` before it."""
        opened: list[str] = []
        label: FieldPath = ()
        reach = 0
        for node in _NODE.finditer(text):
            tag, start = "_".join(path_of(node["tag"])), node.start(node.lastgroup or 0)
            if node["closing"] and opened[-1:] == [tag]:
                opened.pop()
            if node["closing"] or node["attributes"].endswith("/"):
                continue
            opened.append(tag)
            content = node[node.lastgroup or 0].rstrip()
            if node["data"] is None and not text.startswith("</", node.end()):  # SGML, or a word in brackets
                content = content.partition("\n")[0].rstrip()
                if " " in content or not is_distinctive(content):
                    content = ""
            path = (*_TEXT, *opened[-2:])
            if tag not in _CAPTIONS and (attribute := _LABEL_ATTRIBUTE.search(node["attributes"])):
                label, reach = self._names.secret_name(attribute[1]), node.end() + _REACH
                path += label
            elif LABEL.fullmatch(tag) and ((found := self._names.secret_name(content)) or tag != "type"):
                label, reach = found, node.end() + _REACH
            elif content and (VALUE.fullmatch(tag) or tag == "string") and start < reach:
                path, label = path + label, ()
            yield from shifted(self._values.named(self._names.kind(path), content), start)


def _are_together(first: re.Match[str] | None, second: re.Match[str]) -> bool:
    """Whether two names are in one tag, object or item of a list."""
    if first is None or second.start() - first.end() > _REACH:
        return False
    return not _BOUNDARY.search(first.string, first.end(), second.start())


def _is_value(kind: FieldKind, name: re.Match[str], word: str, after: str) -> bool:
    """Whether an unquoted word is its name's value, unlike those in "Password: required" and "PASS: Test2"."""
    if kind in NUMBERS or kind is FieldKind.PIN:
        # If more digits follow, this is only the first group of a number.
        return not re.fullmatch(r" [0-9]", after) or kind is FieldKind.CVC
    if is_distinctive(word) and not ("." in word and after.startswith("(")):
        return name[1] != "PASS" or name[2] == "="
    is_assigned = name[2] == "=" and (name[1].isupper() or is_made_up(word))
    is_variable = is_assigned or name[1].lower().endswith("value")
    is_code = word.startswith(("$", "%", "!")) or after.startswith(("(", "["))
    return is_variable and kind is FieldKind.PASSWORD and not is_code


class CommandOptions:
    """Finds the secrets that a command's options name, whether the command is a list of words or a line."""

    def __init__(self, names: FieldNames, values: NamedValues) -> None:
        self._names = names
        self._values = values

    def in_text(self, text: str) -> Iterator[Edit]:
        position = 0
        while match := _OPTION_IN_TEXT.search(text, position):
            position = match.end()
            option = match[0].removesuffix(match["gap"] or "")
            if self.may_name_secret(option) and (word := _WORD.match(text, position)):
                group = word.lastindex or 0
                value = word[group].rstrip(";)") if group == 3 else word[group]
                before = text[max(match.start() - CONTEXT, 0) : match.start()]
                if not _NO_VALUE.fullmatch(value) and (
                    edits := self.argument(before, option, value, is_joined=not match["gap"])
                ):
                    yield from shifted(edits, word.start(group))
                position = word.end() if group == 3 else position

    def may_name_secret(self, option: str) -> bool:
        if option in _PASSWORD_PROGRAMS or _LOGIN_OPTION.fullmatch(option):
            return True
        return not _SWITCH.match(option) and self._names.kind(path_of(option)) not in UNNAMED

    def argument(self, before: str, option: str, value: str, *, is_joined: bool = False) -> list[Edit]:
        """The edits for an option's value. `before` is the command up to the option."""
        if not self.may_name_secret(option):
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
