"""Hide the values of secrets in text and in streams. The laptop and the workers both use this."""

from __future__ import annotations

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "<hidden>"
SHORTEST_SECRET = 4  # Masking "1" or "no" would garble the text and hide nothing.
SHORTEST_CERTAIN_SECRET = 8  # Anything shorter turns up by chance in a binary file or a path.


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _printed_forms(line: str) -> set[str]:
    """A value as it is, and as `set -x`, shlex, JSON, Python's repr and a URL write it."""
    raw = _encode(line)
    return {
        line,
        line.replace("'", "'\\''"),
        line.replace("'", "'\"'\"'"),
        json.dumps(line)[1:-1],
        repr(line)[1:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
    }


class Masker:
    """Replaces each line of each secret, since programs print and wrap by the line.

    With `keep_length`, every byte of a secret becomes an asterisk, so that a file keeps its size and its offsets.
    """

    def __init__(self, secrets: Iterable[str], *, shortest: int = SHORTEST_SECRET, keep_length: bool = False) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._forms = {_encode(form) for line in lines if len(line) >= shortest for form in _printed_forms(line)}
        self._keep_length = keep_length
        self._held = b""
        self.has_masked = False

    def text(self, text: str) -> str:
        return self.whole(_encode(text)).decode(errors="surrogateescape")

    def whole(self, content: bytes) -> bytes:
        return self._replace(content, self._spans(content))

    def feed(self, chunk: bytes) -> bytes:
        """Mask the next part of a stream. An end that may be the start of a secret is held back for the next call."""
        content = self._held + chunk
        spans, cut = self._spans(content), self._unfinished_from(content)
        while spans and spans[-1][1] > cut:
            cut = min(cut, spans.pop()[0])
        self._held = content[cut:]
        return self._replace(content[:cut], spans)

    def finish(self) -> bytes:
        """Return what was held back, once the stream is over."""
        rest, self._held = self._held, b""
        return self.whole(rest)

    def without_cut_start(self, content: bytes) -> bytes:
        """Drop the rest of a secret from the start of content that was cut from a longer stream."""
        rests = [form[start:] for form in self._forms for start in range(1, len(form))]
        return content[max((len(rest) for rest in rests if content.startswith(rest)), default=0) :]

    def _spans(self, content: bytes) -> list[tuple[int, int]]:
        """Where each secret starts and ends, in order. Secrets that overlap make one span."""
        found = []
        for form in self._forms:
            start = content.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = content.find(form, start + len(form))
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def _unfinished_from(self, content: bytes) -> int:
        """Where the longest end of the content that is the start of a secret begins. Without one, the length."""
        earliest = len(content)
        for form in self._forms:
            start = content.find(form[:1], max(0, len(content) - len(form) + 1))
            while 0 <= start < earliest:
                if form.startswith(content[start:]):
                    earliest = start
                start = content.find(form[:1], start + 1)
        return earliest

    def _replace(self, content: bytes, spans: list[tuple[int, int]]) -> bytes:
        parts, position = [], 0
        for start, end in spans:
            parts += [content[position:start], b"*" * (end - start) if self._keep_length else MASK.encode()]
            position = end
            self.has_masked = True
        return b"".join([*parts, content[position:]])
