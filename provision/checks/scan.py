"""Find the lines of a log that match signatures, in one pass and constant memory."""

import functools
import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from provision.checks import knowledge
from provision.checks.knowledge import Signature

_CONTEXT = 4000  # bytes before a line that count as above it, and that carry over from chunk to chunk
_BELOW = 300  # bytes after a line that may say that it was retried
_LONGEST_LINE = 1500
_LONGEST_WORD = 60
_LONGEST_TEXT = 200
_BLOCK = 1 << 18  # bytes split at a time, since the parts take ten times the room
_DIGITS = string.digits.encode()
_STRAY = bytes(set(range(256)) - {*range(32, 127), *b"\n\r\t\x1b"})
_SPACING = bytes.maketrans(b"\r\t", b"\n ")
_FOLDED = bytes.maketrans(b"\r\t" + string.ascii_uppercase.encode(), b"\n " + string.ascii_lowercase.encode())
_LETTERS = bytes(byte if chr(byte) in string.ascii_lowercase else 32 for byte in range(256))
_COLOUR = re.compile(rb"\x1b(\[[0-9;?]*[A-Za-z])?")
_WARNING_LEVEL = re.compile(r"^[^a-z]*([iw] ::|[iw] \S+\.cc:)|^.{0,60}\bwarn(ing)?\b")


@dataclass(frozen=True)
class Match:
    signature: Signature
    line: str  # from its start, or from far enough before the text
    excerpt: str  # the part of the line to quote
    position: int  # grows through the log
    handled: bool  # the program retried, or took it for a warning


@dataclass(frozen=True)
class Scan:
    matches: list[Match]
    last_lines: list[str]


def _outline(text: bytes) -> bytes:
    """The distinct lines, less their numbers. A long log is mostly the same few, so this is what we search first."""
    return _COLOUR.sub(b"", b"\n".join(set(text.translate(_FOLDED, _STRAY + _DIGITS).split(b"\n"))))


def _vocabulary(outline: bytes) -> bytes:
    """The distinct words. It stays small even when no two lines are alike, and rules out most signatures."""
    words: set[bytes] = set()
    for start in range(0, len(outline), _BLOCK):
        words.update(outline[start : start + _BLOCK + _LONGEST_WORD].translate(_LETTERS).split())
    return b" " + b" ".join(_shortened(word) for word in words if not _is_hexadecimal(word)) + b" "


def _is_hexadecimal(word: bytes) -> bool:
    return not word.strip(b" abcdef")


def _shortened(word: bytes) -> bytes:
    """A very long word keeps its ends, where a message may stand right up against it."""
    return word if len(word) < 2 * _LONGEST_WORD else word[:_LONGEST_WORD] + b" " + word[-_LONGEST_WORD:]


def _plain(text: bytes) -> bytes:
    return _COLOUR.sub(b"", text.translate(_SPACING, _STRAY))


def _lines_with(find: Callable[[bytes, int], int], text: bytes, start: int = 0) -> Iterator[tuple[int, int, int]]:
    """Where each line that holds a find starts, has it, and ends. A very long line comes in parts."""
    while (at := find(text, start)) >= 0:
        earliest = max(0, at - _LONGEST_LINE)
        first = max(text.rfind(b"\n", earliest, at) + 1, earliest)
        end = text.find(b"\n", at, at + _LONGEST_LINE)
        end = end if end >= 0 else min(len(text), at + _LONGEST_LINE)
        yield first, at, end
        start = end if end - at < _LONGEST_LINE else end - _LONGEST_TEXT


def _is_handled_below_or_above(folded: bytes, first: int, end: int) -> bool:
    next_line = folded[end + 1 : end + _BELOW].partition(b"\n")[0]
    if b"retrying" in next_line:
        return True
    # Python prints the traceback of an exception in a destructor or at exit, and goes on.
    _, ignored, since = folded[max(0, first - _CONTEXT) : first].rpartition(b"exception ignored")
    return bool(ignored) and not re.search(rb"(error|exception)(: |\n)", since)


class _Search:
    """One signature's way through the log. It keeps the first match, and the first that was not handled."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.text = signature.text.lower().encode()
        self.under = signature.under.lower().encode()
        self.outline_text = self.text.translate(None, _DIGITS + b"#")
        # Each word keeps the spaces around it, so only the first and the last may be parts of longer ones.
        words = re.findall(rb" ?[a-z]+ ?", self.outline_text.translate(_LETTERS).replace(b" ", b"  "))
        self.words = [word for word in words if not _is_hexadecimal(word)]
        self.handled: Match | None = None
        self.first: Match | None = None
        self.last: Match | None = None

    @property
    def is_finished(self) -> bool:
        # Of failures with no known cause the last counts too: it is what ended the program.
        return self.first is not None and bool(self.signature.causes)

    @functools.cached_property
    def _line_pattern(self) -> re.Pattern[str]:
        return re.compile(self.signature.line)

    def _find_in_outline(self, outline: bytes, start: int) -> int:
        return outline.find(self.outline_text, start)

    def _find(self, folded: bytes, start: int) -> int:
        if b"#" not in self.text:
            return folded.find(self.text, start)
        found = re.compile(rb"\d+".join(map(re.escape, self.text.split(b"#")))).search(folded, start)
        return found.start() if found else -1

    def _fits(self, line: str) -> bool:
        if not self._line_pattern.search(line):
            return False
        if self.signature.unless and re.search(self.signature.unless, line):
            return False
        return not knowledge.noise("harmless").search(line)

    def _is_handled(self, line: str) -> bool:
        if self.signature.weight == "warning" or knowledge.noise("handled").search(line):
            return True
        return self.signature.weight != "cause" and bool(_WARNING_LEVEL.search(line))

    def may_match(self, vocabulary: bytes, outline: bytes, above: bytes) -> bool:
        if not all(word in vocabulary for word in self.words):
            return False
        if self.under not in outline and self.under not in _outline(above):
            return False
        if self.handled and self.signature.weight == "warning":
            return False
        for first, _, end in _lines_with(self._find_in_outline, outline):
            line = outline[first:end].decode()
            if self._fits(line) and not (self.handled and self._is_handled(line)):
                return True
        return False

    def read(self, text: bytes, folded: bytes, start: int, offset: int) -> None:
        verdicts: dict[bytes, tuple[bool, bool]] = {}
        latest = None
        for first, at, end in _lines_with(self._find, folded, start):
            if at >= len(text):
                break
            line = folded[first:end].translate(None, _DIGITS)
            if line not in verdicts:
                fitting = self._fits(line.decode())
                verdicts[line] = fitting, fitting and self._is_handled(line.decode())
            fits, handled = verdicts[line]
            if not fits or folded.find(self.under, max(0, at - _CONTEXT), at) < 0:
                continue
            if handled or _is_handled_below_or_above(folded, first, end):
                self.handled = self.handled or self._match(text, first, at, end, offset, handled=True)
                continue
            latest = first, at, end
            self.first = self.first or self._match(text, *latest, offset, handled=False)
            if self.is_finished:
                return
        if latest:
            self.last = self._match(text, *latest, offset, handled=False)

    def _match(self, text: bytes, first: int, at: int, end: int, offset: int, *, handled: bool) -> Match:
        excerpt = text[max(first, at - 120) : end].decode().strip()[:240]
        return Match(self.signature, text[first:end].decode(), excerpt, offset + first, handled)

    def matches(self) -> list[Match]:
        if self.first is None:
            return [self.handled] if self.handled else []
        return [self.first, self.last] if self.last and self.last != self.first else [self.first]


def _pieces(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Whole lines, with what came before and after them. A line with no end is cut, and its edge seen twice."""
    above = rest = b""
    for chunk in chunks:
        text = rest + chunk
        limit = max(0, len(text) - _BELOW)
        cut = max(text.rfind(b"\n", 0, limit), text.rfind(b"\r", 0, limit)) + 1
        if limit - cut > _CONTEXT:
            yield above, text, b""
            above, rest = text[-2 * _CONTEXT : -_CONTEXT], text[-_CONTEXT:]
        else:
            yield above, text[:cut], text[cut : cut + _BELOW]
            above, rest = (above + text[max(0, cut - _CONTEXT) : cut])[-_CONTEXT:], text[cut:]
    yield above, rest, b""


def scan(chunks: Iterable[bytes], signatures: Iterable[Signature]) -> Scan:
    searches = [_Search(signature) for signature in signatures]
    offset, ending = 0, b""
    for above, piece, below in _pieces(chunks):
        ending = above + piece[-_CONTEXT:]
        if not piece:
            continue
        outline = _outline(piece)
        vocabulary = _vocabulary(outline)
        if likely := [one for one in searches if not one.is_finished and one.may_match(vocabulary, outline, above)]:
            before = _plain(above)
            text = before + _plain(piece)
            folded = (text + _plain(below)).lower()
            for search in likely:
                search.read(text, folded, len(before), offset - len(before))
        offset += len(piece)
    matches = [match for search in searches for match in search.matches()]
    last_lines = [line for line in _plain(ending).decode().split("\n") if line.strip()]
    return Scan(sorted(matches, key=lambda match: match.position), last_lines[-3:])
