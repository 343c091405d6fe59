"""Read a file that a person typed, up to a limit."""

from pathlib import Path

from provision.errors import BadInput

MAX_BYTES = 1_000_000


def read_limited(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of 1 MB", hint="check that it is the file you meant")
    return content


def read_text(path: Path) -> str:
    try:
        return read_limited(path).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text", hint="save it as UTF-8") from error
