"""Read a file that a person typed, up to a limit."""

from pathlib import Path

from provision.errors import BadInput

MAX_BYTES = 1_000_000


def read_limited(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(content) > limit:
        raise BadInput(
            f"{path} is larger than the limit of {limit // 1_000_000} MB", hint="check that it is the file you meant"
        )
    return content


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        return read_limited(path, limit).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text", hint="save it as UTF-8") from error
