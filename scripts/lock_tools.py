"""Resolve the packages that tpuvm itself puts on workers, with the hashes of the wheels that a worker could take."""

import re
import subprocess
import tomllib

import uv

from provision.resources import AGENT_FILES

TOOLS = {"ansible": "ansible-core>=2.19,<2.20\nansible-runner>=2.4", "metrics": "tpu-info"}
FITS = re.compile(r"-(py3|py2\.py3|cp3\d+)-(none|abi3|cp3\d+)-(any|manylinux[\w.]*x86_64)\.whl$")

for name, requirements in TOOLS.items():
    options = ["--quiet", "--only-binary=:all:", "--format=pylock.toml", "--python-version=3.11", "--universal"]
    resolved = subprocess.check_output(
        [uv.find_uv_bin(), "pip", "compile", *options, "-"], input=requirements, text=True
    )
    lines = ["# Written by scripts/lock_tools.py."]
    for package in tomllib.loads(resolved)["packages"]:
        hashes = [wheel["hashes"]["sha256"] for wheel in package["wheels"] if FITS.search(wheel["url"])]
        marker = f" ; {package['marker']}" if "marker" in package else ""
        pin = f"{package['name']}=={package['version']}{marker}"
        lines.append(" \\\n    ".join([pin, *(f"--hash=sha256:{digest}" for digest in hashes)]))
    (AGENT_FILES / f"{name}.txt").write_text("\n".join(lines) + "\n")
