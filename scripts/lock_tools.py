"""Resolve the packages that tpuvm itself puts on workers and controllers, with the hashes of the wheels that fit them.

Give the names of some locks to renew only those.
"""

import re
import subprocess
import sys
import tomllib

import uv

from provision.controller.build import LOCK
from provision.resources import AGENT_FILES, PACKAGE

OWN_DEPENDENCIES = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["dependencies"]
LOCKS = {
    "ansible": (AGENT_FILES / "ansible.txt", ["ansible-core>=2.19,<2.20", "ansible-runner>=2.4"]),
    "metrics": (AGENT_FILES / "metrics.txt", ["tpu-info"]),
    "controller": (LOCK, OWN_DEPENDENCIES),
}
FITS = re.compile(r"-(py3|py2\.py3|cp3\d+)-(none|abi3|cp3\d+)-(any|manylinux[\w.]*x86_64)\.whl$")

for name in sys.argv[1:] or LOCKS:
    path, requirements = LOCKS[name]
    options = ["--quiet", "--only-binary=:all:", "--format=pylock.toml", "--python-version=3.11", "--universal"]
    resolved = subprocess.check_output(
        [uv.find_uv_bin(), "pip", "compile", *options, "-"], input="\n".join(requirements), text=True
    )
    lines = ["# Written by scripts/lock_tools.py."]
    for package in tomllib.loads(resolved)["packages"]:
        hashes = [wheel["hashes"]["sha256"] for wheel in package["wheels"] if FITS.search(wheel["url"])]
        marker = f" ; {package['marker']}" if "marker" in package else ""
        pin = f"{package['name']}=={package['version']}{marker}"
        lines.append(" \\\n    ".join([pin, *(f"--hash=sha256:{digest}" for digest in hashes)]))
    path.write_text("\n".join(lines) + "\n")
