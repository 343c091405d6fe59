"""Read the lines of a requirements file as pip does, into the forms that uv accepts."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from provision.errors import BadInput, shown

_SHORT_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-f": "--find-links", "-i": "--index-url"}
_WITH_VALUE = (
    *_SHORT_OPTIONS.values(),
    "--extra-index-url",
    "--trusted-host",
    "--no-binary",
    "--only-binary",
    "--use-feature",
    "--use-deprecated",
)
_FLAGS = ("--pre", "--no-index", "--prefer-binary", "--require-hashes")
_PER_REQUIREMENT = ("--hash", "--config-settings", "-C", "--global-option", "--install-option")


@dataclass(frozen=True)
class Option:
    name: str
    value: str = ""


@dataclass(frozen=True)
class Wanted:
    text: str
    editable: bool = False
    ignored: str = ""  # These options on its line have no effect there, in pip either.


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line's number and text, with continuations joined and comments dropped."""
    pending = ""
    for number, physical in enumerate(text.splitlines(), start=1):
        if physical.endswith("\\") and not physical.lstrip().startswith("#"):
            pending += physical[:-1]
            continue
        line = " ".join(re.sub(r"(^|\s)#.*", "", pending + physical).split())
        pending = ""
        if line:
            yield number, line
    if pending.strip():
        yield len(text.splitlines()), " ".join(pending.split())


def parse_line(line: str) -> list[Option | Wanted]:
    if editable := re.fullmatch(r"(?:-e|--editable)[ =]*(.+)", line):
        target = _requirement(editable[1])
        # Only a folder can be edited in place. A repository is installed at its commit.
        return [Wanted(target.text, editable="git+" not in target.text, ignored=target.ignored)]
    if line.startswith("-"):
        return list(_options(line))
    return [_requirement(line)]


def _requirement(line: str) -> Wanted:
    text, *options = re.split(r" (?=--?[a-zA-Z])", line)
    if re.fullmatch(r"""(["']).*\1""", text):
        text = text[1:-1]
    is_location = "/" in text or text.startswith(".") or re.search(r"\.(whl|zip|tar\.gz)\b|\$\{", text)
    if not is_location:
        try:
            Requirement(text)
        except InvalidRequirement as error:
            reason = str(error).splitlines()[0]
            raise BadInput(f"{shown(text)} is not a requirement: {reason}", hint="write it as NAME==VERSION") from None
    ignored = [option.split()[0].partition("=")[0] for option in options if not option.startswith(_PER_REQUIREMENT)]
    return Wanted(text, ignored=" ".join(ignored))


def _options(line: str) -> Iterator[Option]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise BadInput(f"{shown(line)} cannot be read: {error}", hint="close the quotation") from None
    while words:
        word = words.pop(0)
        if word[:2] in _SHORT_OPTIONS:
            name, value = _SHORT_OPTIONS[word[:2]], word[2:].removeprefix("=")
        else:
            name, _, value = word.partition("=")
        if name in _FLAGS:
            yield Option(name)
        elif name in _WITH_VALUE and (value or words):
            parts = [value] if value else []
            while words and not words[0].startswith("-"):  # A path may hold spaces.
                parts.append(words.pop(0))
            yield Option(name, " ".join(parts))
        else:
            raise BadInput(f"{shown(name)} is not a requirements file option, or lacks its value", hint="remove it")
