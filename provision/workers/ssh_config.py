"""SSH aliases for our workers, by one line in the user's own SSH config."""

import os
from pathlib import Path

from provision.errors import BadInput
from provision.state import home


def include_line() -> str:
    """It takes in every slice's own config, so it is right for slices that are yet to come."""
    return 'Include "{}"'.format(str(home.path("slices", "*", "ssh_config")).replace('"', '\\"'))


def install_include() -> tuple[Path, bool]:
    """Return the user's SSH config, and whether the line had to be added.

    It goes at the top, since below a Host line it would apply to that host alone.
    """
    path = Path.home() / ".ssh/config"
    real, line = path.resolve(), os.fsencode(include_line())
    content = real.read_bytes() if real.exists() else b""
    if line in content.splitlines():
        return path, False
    if real.exists() and not os.access(real, os.W_OK):
        raise BadInput(f"{real} is read-only", hint=f"put this at the top of whatever writes it: {include_line()}")
    real.parent.mkdir(mode=0o700, exist_ok=True)
    home.write_atomically(real, line + b"\n" + content, real.stat().st_mode & 0o777 if real.exists() else 0o600)
    return path, True
