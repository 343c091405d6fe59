"""Values that must not be printed."""

from collections.abc import Iterable
from dataclasses import dataclass

MASK = "<hidden>"


@dataclass(frozen=True, repr=False)
class Secret:
    _value: str

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return MASK


def redact(text: str, secrets: Iterable[Secret]) -> str:
    """Mask each line of each secret, since programs print and wrap by the line."""
    lines = {line.strip() for secret in secrets for line in secret.reveal().splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        if len(line) >= 4:  # Masking "1" or "no" would garble the text and hide nothing.
            text = text.replace(line, MASK)
    return text
