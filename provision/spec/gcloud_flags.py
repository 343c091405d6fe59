"""gcloud's syntax for flags and their values."""

import re
from collections.abc import Callable, Iterator

Flags = list[tuple[str, str]]


def split_flags(words: list[str], takes_value: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Each flag with its value. A word that is no flag comes as the value of an empty one."""
    words = list(words)
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            yield "", word
            continue
        flag, given, value = word.lstrip("-").partition("=")
        flag = flag.replace("_", "-")
        if not given and takes_value(flag) and words and not words[0].startswith("--"):
            value = words.pop(0)
        yield flag, value


def pairs(text: str) -> dict[str, str]:
    separator, text = (match[1], match[2]) if (match := re.match(r"(?s)\^(.+?)\^(.*)", text)) else (",", text)
    return {name: value for name, _, value in (pair.partition("=") for pair in text.split(separator) if pair)}
