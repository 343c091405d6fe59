"""Our own SSH key: no agent, no passphrase, and none of the user's keys."""

import os
import shutil
import subprocess
from pathlib import Path

from provision.errors import BadInput
from provision.state import home


def require_openssh() -> None:
    for program in ("ssh", "ssh-keygen"):
        if shutil.which(program) is None:
            raise BadInput(
                f"`{program}` is not on the PATH, and tpuvm reaches workers with OpenSSH",
                hint="sudo apt install openssh-client (Debian, Ubuntu), or sudo dnf install openssh-clients (Fedora)",
            )


def make_once(folder: Path) -> Path:
    """The private half of the key in that folder."""
    key = folder / "id_ed25519"
    if not key.exists():
        import tempfile

        require_openssh()
        draft = tempfile.mkdtemp(dir=home.folder())
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "tpuvm", "-f", os.path.join(draft, key.name)]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=60)
        try:
            os.rename(draft, key.parent)  # Both halves arrive together, and the first of two racing commands wins.
        except OSError:
            shutil.rmtree(draft)
    return key


def private_key() -> Path:
    return make_once(home.path("key"))


def public_key() -> str:
    return private_key().with_suffix(".pub").read_text().strip()
