"""Versions, and other runs of numbers, as values that compare."""

import re


def version_key(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", text)))
