"""Follow a script's variables from top to bottom, to learn what its commands would be given. Nothing is ever run."""

import fnmatch
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from provision.spec import shell_words
from provision.spec.shell_words import UNKNOWN, arguments, text_of

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_PREFIXES = ("then", "do", "{", "$", "export", "local", "readonly", "declare", "typeset")


@dataclass(frozen=True)
class Command:
    words: list[str]
    other_values: dict[str, list[str]]  # In branches that cannot be decided, its variables may have these values.


@dataclass
class _Choice:
    """An `if` or a `case` that we are inside. None means that only running the script would tell."""

    subject: str | None = None  # Only a `case` has one.
    taken: bool | None = None  # It says whether the current branch is taken.
    earlier: list[bool | None] = field(default_factory=list)
    in_branch: bool = False


class Script:
    def __init__(self, environment: Mapping[str, list[str]]) -> None:
        self.variables = ChainMap({}, dict(environment))
        self._choices: list[_Choice] = []
        self._other_values: dict[str, list[str]] = {}

    def commands(self, text: str) -> Iterator[Command]:
        """Every command, also those in branches that would not be taken."""
        guard: bool | None = True  # It says whether `&&` or `||` lets the next command run.
        for words, operator in shell_words.commands(text):
            if self._opens_case_branch(words, operator):
                continue
            words = self._without_keywords(words, operator)
            for word in words:
                for inner in shell_words.substitutions(word):
                    yield from self.commands(inner)
            if guard is True:
                yield from self._command(words)
            else:
                self._choices.append(_Choice())
                self._enter(guard)
                yield from self._command(words)
                self._end_choice()
            if operator.startswith(";;"):
                self._leave()
            guard = self._guard(words, operator, guard)

    def _guard(self, words: list[str], operator: str, earlier: bool | None) -> bool | None:
        if operator not in ("&&", "||"):
            return True
        # An ordinary command is taken to succeed.
        is_test = re.match(r'\[|test |"?\$\S+$|.*\]\]$', " ".join(words))
        outcome = self._test(words) if is_test else True
        if earlier is None or outcome is None:
            return None
        return (earlier and outcome) == (operator == "&&")

    def _command(self, words: list[str]) -> Iterator[Command]:
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            self._assign(assignment[1], assignment[3], append=bool(assignment[2]))
            words = words[1:]
        given = arguments(words, self.variables)
        if given[:1] == ["eval"]:
            yield from self.commands(" ".join(given[1:]).replace(UNKNOWN, ""))
        elif given:
            used = set(re.findall(r"\$\{?(\w+)", " ".join(words)))
            yield Command(given, {name: list(values) for name, values in self._other_values.items() if name in used})

    def _assign(self, name: str, written: str, *, append: bool) -> None:
        old = self.variables.get(name, []) if append else []
        if written.startswith("("):
            words = [word for line, _ in shell_words.commands(written[1:-1]) for word in line]
            items = [*old, *arguments(words, self.variables)]
        else:
            items = ["".join(old) + text_of(written, self.variables)]
        if sum(map(len, items)) > shell_words.LARGEST:
            raise shell_words.unreadable("a variable grows past 1 MB")
        # An argument that was not given, as in `NAME=$2`, leaves the default as it is.
        is_argument = re.fullmatch(rf"{UNKNOWN}\$\{{?(\d|OPTARG|\w+#).*", " ".join(items))
        if not (is_argument and name in self.variables):
            self.variables[name] = items

    def _without_keywords(self, words: list[str], operator: str) -> list[str]:
        while words and (words[0] in _PREFIXES or re.fullmatch(r"-[a-zA-Z]+", words[0])):
            words = words[1:]
        keyword, rest = words[0] if words else "", words[1:]
        if keyword == "if":
            self._choices.append(_Choice())
        if keyword in ("if", "elif"):
            self._leave()
            self._enter(None if operator in ("&&", "||") else self._test(rest))
        elif keyword == "else":
            self._leave()
            self._enter(True)
            return self._without_keywords(rest, operator)
        elif keyword == "case" and rest:
            self._choices.append(_Choice(subject=text_of(rest[0], self.variables)))
            self._opens_case_branch(rest[2:], operator)
            return []
        elif keyword in ("fi", "esac"):
            self._end_choice()
        elif keyword == "for" and rest[1:2] == ["in"]:
            self._loop(rest[0], arguments(rest[2:], self.variables))
            return []
        else:
            return words
        return rest

    def _loop(self, name: str, values: list[str]) -> None:
        if not values or re.search(r"[{*]", values[0]):
            self.variables[name] = [f"{UNKNOWN}${name}"]
        else:
            self.variables[name] = values[:1]
            self._other_values[name] = values[1:]

    def _opens_case_branch(self, words: list[str], operator: str) -> bool:
        """Take in a pattern of a `case`, if that is what these words are."""
        choice = self._choices[-1] if self._choices else None
        if not choice or choice.subject is None or choice.in_branch or not words or words == ["esac"]:
            return False
        fits = fnmatch.fnmatchcase(choice.subject, text_of(words[0], self.variables))
        choice.taken = None if UNKNOWN in choice.subject else bool(choice.taken) or fits
        if operator == ")":
            self._enter(choice.taken)
        return True

    def _test(self, words: list[str]) -> bool | None:
        """The outcome of the simplest tests: of a text being empty, or equal to another."""
        if words[:1] not in (["["], ["[["], ["test"]):
            return {"true": True, "false": False}.get(" ".join(text_of(word, self.variables) for word in words))
        values = [text_of(word, self.variables) for word in words[1:] if word not in ("]", "]]")]
        known = UNKNOWN not in "".join(values)
        match values:
            case ["-z" | "-n" as operator, value] if known or re.fullmatch(rf"{UNKNOWN}\$\{{?\w+\}}?", value):
                return (known and bool(value)) == (operator == "-n")
            case [left, "=" | "==" | "!=" | "-eq" | "-ne" as operator, right] if known:
                return fnmatch.fnmatchcase(left, right) == (operator not in ("!=", "-ne"))
        return None

    def _enter(self, outcome: bool | None) -> None:
        if not self._choices:
            return
        choice = self._choices[-1]
        if True in choice.earlier:
            outcome = False
        elif outcome and None in choice.earlier:
            outcome = None
        choice.taken, choice.in_branch = outcome, True
        self.variables = self.variables.new_child()

    def _leave(self) -> None:
        """Keep what the branch assigned if it is taken. If it only may be, earlier values stand."""
        if not self._choices or not self._choices[-1].in_branch:
            return
        choice = self._choices[-1]
        assigned, self.variables = self.variables.maps[0], self.variables.parents
        for name, items in assigned.items():
            if choice.taken:
                self.variables[name] = items
            elif choice.taken is None and items != self.variables.get(name):
                self._other_values.setdefault(name, []).append(" ".join(items))
        choice.earlier.append(choice.taken)
        choice.taken, choice.in_branch = None, False

    def _end_choice(self) -> None:
        self._leave()
        del self._choices[-1:]
