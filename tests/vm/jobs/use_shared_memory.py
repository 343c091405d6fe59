"""Keep a file in /dev/shm, as a data loader does, until well after its user has logged out."""

import getpass
import subprocess
import time
from pathlib import Path

batch = Path("/dev/shm/batch")
batch.write_text("still here")
logged_in_at = time.monotonic()
# logind waits 10 s after the last logout before it cleans up.
while time.monotonic() < logged_in_at + 25:
    if subprocess.run(["pgrep", "-u", getpass.getuser(), "sshd"], capture_output=True).returncode == 0:
        logged_in_at = time.monotonic()
    time.sleep(1)
print(batch.read_text())
