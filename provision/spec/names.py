"""Names of slices, logins and variables, and the choice of workers. Nothing here needs the schema."""

import getpass
import re
from collections.abc import Iterable
from pathlib import Path

from provision.errors import BadInput, shown

_LONGEST = 58  # Google's 63, less room for a multislice's "-N"


def tidy_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return (name if name[:1].isalpha() else f"tpu-{name}")[:_LONGEST].rstrip("-")


def check_name(text: str) -> str:
    if len(text) > _LONGEST or not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", text):
        raise BadInput(
            f"{shown(text)} cannot name a slice: use up to {_LONGEST} lower-case letters, digits and hyphens, "
            f"starting with a letter (try {tidy_name(text)})"
        )
    return text


def check_image_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", name := text.strip().lower()):
        raise BadInput(f"{shown(text)} is not an image name: use letters, digits, _ . -")
    return name


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "tpuvm"


def default_name(folder: Path) -> str:
    return tidy_name(f"{local_user()}-{folder.name}")


def default_login() -> str:
    """Workers refuse root."""
    login = re.sub(r"[^a-z0-9_-]", "_", local_user().lower())[:32]
    return login if re.match(r"[a-z]", login) and login != "root" else "tpuvm"


def check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # What follows an equals sign may be a secret.
        named = shown(name.partition("=")[0] + "=...") if "=" in name else shown(name)
        raise BadInput(f"{named} is not a variable's name: use only letters, digits and underscores")
    return name


def parse_assignments(pairs: Iterable[str], flag: str) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise BadInput(f"{flag} takes NAME=VALUE, not {shown(pair)}")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def parse_duration(given: str) -> float:
    """In seconds."""
    text = given.strip().lower().replace(" ", "")
    if text not in ("0", "off", "none", "never") and not re.fullmatch(r"(\d{1,7}(\.\d+)?[smhd])+", text, re.ASCII):
        raise BadInput(f"{shown(given)} is not a duration: give its unit, as in 90s, 30m, 6h or 2d")
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([smhd])", text))


def parse_workers(text: str, count: int) -> list[int]:
    """gcloud's forms: `0`, `1,4`, `1-3`, `all`."""
    if text.strip().lower() == "all":
        return list(range(count))
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", part)
        if match is None or int(match[1]) > int(match[2] or match[1]):
            raise BadInput(f"--worker takes 0, 1,4, 1-3 or all, not {shown(text)}")
        last = int(match[2] or match[1])
        if last >= count:
            have = "only worker 0" if count == 1 else f"workers 0-{count - 1}"
            raise BadInput(f"there is no worker {last}: the slice has {have}")
        chosen.update(range(int(match[1]), last + 1))
    return sorted(chosen)
