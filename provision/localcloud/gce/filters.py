"""The `filter` of a list: comparisons joined by AND and OR, or regular expressions with `eq` and `ne`."""

import json
import re
from collections.abc import Callable
from typing import Any

from ..refusals import Json
from .errors import ComputeRefusal

Test = Callable[[Json], bool]

_TOKEN = re.compile(
    r"""\s*(?:(?P<word>[()]|(?:AND|OR)\b)"""
    r"""|(?P<field>[\w.-]+)(?:\s*(?P<sign>!=|=|:|<|>)\s*|\s+(?P<regex>eq|ne)\s+)"""
    r"""(?P<value>"[^"]*"|'[^']*'|[^\s()]+))"""
)


def parse(text: str) -> Test:
    refusal = ComputeRefusal("invalid", f"Invalid value for field 'filter': '{text}'. Invalid list filter expression.")
    tokens: list[str | Test] = []
    uses_regex: set[bool] = set()
    rest = text.strip()
    while rest:
        found = _TOKEN.match(rest)
        if not found:
            raise refusal
        if not found["word"]:
            uses_regex.add(bool(found["regex"]))
        tokens.append(found["word"] or _comparison(found["field"], found["sign"] or found["regex"], found["value"]))
        rest = rest[found.end() :]
    try:
        test = _all_of(tokens)
    except (IndexError, ValueError) as error:
        raise refusal from error
    if tokens or len(uses_regex) > 1:  # The two styles cannot be mixed.
        raise refusal
    return test


def _all_of(tokens: list[str | Test]) -> Test:
    tests: list[Test] = []
    while tokens and tokens[0] != ")":
        if tests and tokens[0] == "AND":
            tokens.pop(0)
        tests.append(_any_of(tokens))
    return lambda item: all(test(item) for test in tests)


def _any_of(tokens: list[str | Test]) -> Test:
    """In Google's filters, OR binds more tightly than AND."""
    tests = [_term(tokens)]
    while tokens and tokens[0] == "OR":
        tokens.pop(0)
        tests.append(_term(tokens))
    return lambda item: any(test(item) for test in tests)


def _term(tokens: list[str | Test]) -> Test:
    token = tokens.pop(0)
    if token == "(":
        test = _all_of(tokens)
        tokens.pop(0)
        return test
    if isinstance(token, str):
        raise ValueError(token)
    return token


def _comparison(field: str, operator: str, quoted: str) -> Test:
    wanted = quoted[1:-1] if quoted[0] in "\"'" else quoted

    def test(item: Json) -> bool:
        value: Any = item
        for key in field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            return operator in ("!=", "ne")
        text = value if isinstance(value, str) else json.dumps(value)
        if operator in ("eq", "ne"):
            return bool(re.fullmatch(wanted, text)) == (operator == "eq")
        if operator in ("<", ">"):
            return text < wanted if operator == "<" else text > wanted
        return (text == wanted or (operator, wanted) == (":", "*")) != (operator == "!=")

    return test
