"""Explain a log of any size by the signatures, in one pass and constant memory."""

import re
import string
from collections.abc import Iterable, Iterator

from provision.doctor import knowledge
from provision.doctor.findings import Finding, Report
from provision.doctor.knowledge import Signature

CHUNK_BYTES = 1 << 22
_CONTEXT = 4000  # bytes before a line that count as above it, and that carry over from chunk to chunk
_LONGEST_LINE = 1500
_STRAY = bytes(set(range(256)) - {*range(32, 127), *b"\n\r\t\x1b"})
_SPACING = bytes.maketrans(b"\r\t", b"\n ")
_FOLDED = bytes.maketrans(b"\r\t" + string.ascii_uppercase.encode(), b"\n " + string.ascii_lowercase.encode())
_COLOUR = re.compile(rb"\x1b(\[[0-9;?]*[A-Za-z])?")
_ANY_FAILURE = [
    Signature(text, [], line)
    for text, line in (
        ("error: ", r"(^|[\])>|:] *)([\w.]*[a-z]error|error|fatal error): +[a-z'\"(\[_]"),
        ("exception: ", r"[\w.]*exception: "),
        ("check failed: ", ""),
        ("segmentation fault", ""),
        ("(core dumped)", ""),
        ("traceback (most recent call last)", ""),
    )
]


def _outline(text: bytes) -> bytes:
    """The distinct lines, less their numbers. A long log is mostly the same few, so this is what we search first."""
    return _COLOUR.sub(b"", b"\n".join(set(text.translate(_FOLDED, _STRAY + b"0123456789").split(b"\n"))))


def _matching_line(signature: Signature, text: bytes, folded: bytes, start: int, end: int) -> str | None:
    needle, at = signature.text.lower().encode(), start - 1
    while (at := folded.find(needle, at + 1, end)) >= 0:
        first = max(folded.rfind(b"\n", max(0, at - _LONGEST_LINE), at) + 1, at - _LONGEST_LINE)
        line = text[first : at + _LONGEST_LINE].partition(b"\n")[0].decode()
        if re.search(signature.line, line.lower()) and signature.under.encode() in folded[max(0, at - _CONTEXT) : at]:
            return line[max(0, at - first - 120) :].strip()[:240]
        at = max(at, first + len(line) - len(needle))
    return None


def _pieces(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Whole lines, each lot with what came just before it. A line with no end is cut, and its edge seen twice."""
    above = rest = b""
    for chunk in chunks:
        text = rest + chunk
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - cut > _CONTEXT:
            yield above, text
            above, rest = text[-2 * _CONTEXT : -_CONTEXT], text[-_CONTEXT:]
        else:
            yield above, text[:cut]
            above, rest = (above + text[max(0, cut - _CONTEXT) : cut])[-_CONTEXT:], text[cut:]
    yield above, rest


def _scan(chunks: Iterable[bytes]) -> list[tuple[Signature, str]]:
    """Each signature that matches, with its first line."""
    waiting = [(_outline(one.text.encode()), one) for one in (*knowledge.signatures(), *_ANY_FAILURE)]
    found = []
    for above, piece in _pieces(chunks):
        outline = _outline(piece)
        if likely := [entry for entry in waiting if entry[0] in outline]:
            before, text = (_COLOUR.sub(b"", part.translate(_SPACING, _STRAY)) for part in (above, piece))
            whole = before + text
            folded = whole.lower()
            for entry in likely:
                if (line := _matching_line(entry[1], whole, folded, len(before), len(whole))) is not None:
                    found.append((entry[1], line))
                    waiting.remove(entry)
    return found


def explain(chunks: Iterable[bytes], name: str = "NAME") -> Report:
    found = _scan(chunks)
    findings: list[Finding] = []
    leading: set[str] = set()
    # A message with few causes settles what one with many leaves open.
    for signature, line in sorted((one for one in found if one[0].causes), key=lambda one: len(one[0].causes)):
        if not leading & set(signature.causes):
            leading.add(signature.causes[0])
            findings += [one for one in _ranked(signature, line, name) if all(one.id != old.id for old in findings)]
    unknown = min((one for one in found if not one[0].causes), key=lambda one: _ANY_FAILURE.index(one[0]), default=None)
    if unknown and Report(findings).ok:
        message = f"this failure is unknown to tpuvm, and may be the program's own: {unknown[1]}"
        findings.append(Finding("unknown", "error", None, message, f"tpuvm doctor {name} looks at the slice itself"))
    return Report(findings, "" if findings else "the log shows no failure")


def _ranked(signature: Signature, line: str, name: str) -> Iterator[Finding]:
    for rank, cause in enumerate(signature.causes, start=1):
        kind = knowledge.kinds()[cause]
        message = kind.cause
        if len(signature.causes) > 1:
            message = f"cause {rank} of {len(signature.causes)}: {message}. To tell: {knowledge.about(name, kind.tell)}"
        severity = kind.severity if rank == 1 else "info"
        yield knowledge.finding(
            cause, name, None, message + (f'. The log says "{line}"' if rank == 1 else ""), severity
        )


def likely_causes(output: Iterable[bytes], name: str) -> list[str]:
    """To print under a failure whose output the user has just seen."""
    known = [one for one in explain(output, name).findings if one.id != "unknown"]
    return [f"{one.message.partition('. The log says')[0]} [{one.id}]\nFix: {one.fix}" for one in known]
