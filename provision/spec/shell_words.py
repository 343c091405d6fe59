"""Split shell text into commands and words, and fill in variables. Nothing is ever run.

People paste parts of scripts, prompts, Markdown and lines with <placeholders>. A full shell grammar misreads those,
so this reads only words and leaves the rest alone.
"""

import fnmatch
import re
from collections.abc import Iterator, MutableMapping

from provision.errors import BadInput

# Stands before text whose value cannot be known without running the script. No shell word can hold it.
UNKNOWN = "\0"
LARGEST = 1_000_000
# A variable's value. A plain one has one item, and an array any number.
Variables = MutableMapping[str, list[str]]

_CLOSERS = {'"': '"', "$(": ")", "(": ")", "${": "}", "`": "`"}
_PLACEHOLDER = r"<[A-Za-z][\w .-]*(?<! )>|\{\{? ?[A-Za-z_][\w.]* ?\}?\}"
# Pasted lines often keep a space after their backslash. PowerShell continues a line with a backtick.
_BLANK = re.compile(r"(?:[ \t\xa0]|\\[ \t]*\n|(?<= )`[ \t]*\n|#.*)+")
_HEREDOC = re.compile(r"""<<-?[ \t]*['"\\]?(\w+)['"]?""")
_REDIRECT = re.compile(rf"(?!{_PLACEHOLDER})(?:\d*|&)[<>]+&?")
_OPERATOR = re.compile(r";;&?|&&|\|\||\(\)|[;&|()\n]")
_PLAIN = re.compile(rf"{_PLACEHOLDER}|\\(?![ \t]*\n).|\\\n(?!--)|[^\s;&|()<>\\]")
_PARAMETER = re.compile(r"(\w+|[@*])(?:\[([@*]|\d+)\])?(:?[-=+?]|%%?|##?|,,|\^\^|$)(.*)", re.DOTALL)
_NAME = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!])")
# Stands before the spaces at which the shell would split a value into several words.
_BREAK = "\1"


def unreadable(reason: str) -> BadInput:
    return BadInput(f"the gcloud line cannot be read: {reason}", hint="check its quotes, or give only the create line")


def _opener(text: str, at: int, *, quoted: bool) -> str:
    return next((one for one in ("$(", "${", "`", *(() if quoted else "\"'")) if text.startswith(one, at)), "")


def _group_end(text: str, at: int, opener: str) -> int:
    """Just past the end of the quotes or brackets that open at `at`."""
    start, at = at, at + len(opener)
    if opener == "'":
        at = text.find("'", at) % (len(text) + 1)
    while at < len(text):
        if text[at] == _CLOSERS.get(opener, "'"):
            return at + 1
        if text[at] == "\\":
            at += 2
        elif opener in ("(", "$(") and text[at] == "#" and text[at - 1].isspace():
            at = text.find("\n", at) % (len(text) + 1)
        elif opener in ("(", "$(") and text[at] == "(":
            at = _group_end(text, at, "(")
        elif opener != "`" and (inner := _opener(text, at, quoted=opener == '"')):
            at = _group_end(text, at, inner)
        else:
            at += 1
    line = text.count("\n", 0, start) + 1
    raise unreadable(f"the {opener} on line {line} is never closed")


def _word_end(text: str, at: int) -> int:
    while at < len(text):
        if opener := "(" if text.startswith("=(", at - 1) else _opener(text, at, quoted=False):
            at = _group_end(text, at, opener)
        elif plain := _PLAIN.match(text, at):
            at = plain.end()
        else:
            break
    return at


def commands(text: str) -> Iterator[tuple[list[str], str]]:
    """Each command's words as written, without redirections, and the operator that ends it."""
    words: list[str] = []
    heredocs: list[str] = []
    at, redirected = 0, False
    while at < len(text):
        if blank := _BLANK.match(text, at):
            at = blank.end()
        elif heredoc := _HEREDOC.match(text, at):
            heredocs.append(heredoc[1])
            at = heredoc.end()
        elif "[[" not in words[:3] and (redirect := _REDIRECT.match(text, at)):
            at, redirected = redirect.end(), True
        elif operator := _OPERATOR.match(text, at):
            at, redirected = operator.end(), False
            while operator[0] == "\n" and heredocs:
                closing = re.compile(rf"^\s*{heredocs.pop(0)}\s*$", re.MULTILINE).search(text, at)
                at = closing.end() if closing else at
            # A line that starts with a flag belongs to the command above, whose backslash was lost.
            if operator[0] == "\n" and re.match(r"\s*(#.*\s*)?--[a-z]", text[at : at + 1000]):
                continue
            yield words, operator[0]
            words = []
        else:
            try:
                end = max(_word_end(text, at), at + 1)
            except BadInput:
                if "create" in words:
                    raise
                # An apostrophe in pasted prose or output spoils only its own line.
                words, at = [], text.find("\n", at) % (len(text) + 1)
                continue
            if not redirected:
                words.append(text[at:end])
            at, redirected = end, False
    yield words, "\n"


def substitutions(word: str) -> Iterator[str]:
    """The scripts inside a word's `$(...)`."""
    at = 0
    while not word.startswith("'") and (at := word.find("$(", at)) >= 0:
        try:
            end = _group_end(word, at, "$(")
        except BadInput:  # It was quoted, and is only text.
            return
        yield word[at + 2 : end - 1]
        at = end


def _trimmed(value: str, operator: str, pattern: str) -> str:
    cuts = range(len(value) + 1) if operator in ("#", "%%") else range(len(value), -1, -1)
    for cut in cuts:
        kept, removed = (value[cut:], value[:cut]) if "#" in operator else (value[:cut], value[cut:])
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value


def _parameter(inside: str, written: str, variables: Variables, *, quoted: bool) -> str:
    """The value of `${inside}`."""
    parts = _PARAMETER.fullmatch(inside)
    if not parts:
        return UNKNOWN + written
    name, index, operator, argument = parts.groups()
    items = variables.get(name)
    if items and index not in ("@", "*"):
        items = items[int((index or "0")[:9]) :][:1]
    value = (f"{_BREAK} " if index == "@" else " ").join(items or [])
    is_set = items is not None and not value.startswith(UNKNOWN) and bool(value or ":" not in operator)
    if operator.endswith("+"):
        return _expanded(argument, variables, quoted=quoted, in_braces=True) if is_set else ""
    if operator.endswith(("-", "=")) and not is_set:
        default = _expanded(argument, variables, quoted=quoted, in_braces=True)
        if operator.endswith("="):
            variables[name] = [default.replace(_BREAK, "")]
        return default
    if items is None:
        return UNKNOWN + written
    if operator[:1] in ("#", "%") and UNKNOWN not in value:
        value = _trimmed(value, operator, text_of(argument, variables)) if len(value) < 1000 else UNKNOWN + written
    value = {",,": value.lower(), "^^": value.upper()}.get(operator, value)
    return value if quoted else re.sub(r"\s+", lambda spaces: _BREAK + spaces[0], value)


def _expanded(word: str, variables: Variables, *, quoted: bool, in_braces: bool = False) -> str:
    parts, at, size = [], 0, 0
    while at < len(word):
        opener = '"' if in_braces and word[at] == '"' else _opener(word, at, quoted=quoted)
        end = _group_end(word, at, opener) if opener else at + 1
        if opener == "'":
            part = word[at + 1 : end - 1]
        elif opener == '"':
            part = _expanded(word[at + 1 : end - 1], variables, quoted=True)
        elif opener == "${":
            part = _parameter(word[at + 2 : end - 1], word[at:end], variables, quoted=quoted)
        elif opener:
            part = UNKNOWN + word[at:end]
        elif name := _NAME.match(word, at):
            part, end = _parameter(name[1], name[0], variables, quoted=quoted), name.end()
        elif not quoted and (placeholder := re.compile(_PLACEHOLDER).match(word, at)):
            part, end = UNKNOWN + placeholder[0], placeholder.end()
        elif word[at] == "\\" and (not quoted or word[end : end + 1] in '$`"\\\n'):
            part, end = word[end : end + 1].strip("\n"), end + 1
        else:
            part = word[at]
        parts.append(part)
        at, size = end, size + len(part)
        if size > LARGEST:
            raise unreadable("a variable grows past 1 MB")
    return "".join(parts)


def text_of(word: str, variables: Variables) -> str:
    """A word's value where the shell does not split it, as in an assignment."""
    return _expanded(word, variables, quoted=False).replace(_BREAK, "")


def arguments(words: list[str], variables: Variables) -> list[str]:
    """What a command would be given."""
    found = []
    for word in words:
        values = re.split(rf"{_BREAK}+\s+", _expanded(word, variables, quoted=False))
        keeps_empty = word.startswith(('"', "'")) and "[@]" not in word
        found += [value for value in values if value or keeps_empty]
    return found
