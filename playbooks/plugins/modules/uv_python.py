#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: uv_python
short_description: Install uv and a Python
description: uv comes from its wheel on the package index, hash checked. It installs the Python if none is found.
options:
  version: {description: The Python version., type: str, required: true}
  mirror: {description: Where to download Python., type: str, default: ""}
  uv_version: {description: The release of uv., type: str, required: true}
  uv_sha256: {description: The SHA-256 of its wheel., type: str, required: true}
"""

import hashlib
import html
import io
import os
import re
import time
import urllib.request
import zipfile
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import Failure, answer, attempt, exclusive, find_python, ours, run, uv_variables

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_TRIES = 3


def download(url: str, opener: urllib.request.OpenerDirector) -> bytes:
    for tries in range(1, _TRIES + 1):
        try:
            with opener.open(url, timeout=60) as response:
                return bytes(response.read())
        except (OSError, HTTPException) as error:
            problem = error
            time.sleep(tries - 1)
    raise Failure(
        f"cannot fetch uv from {urlsplit(url).hostname}: {problem}. "
        "A worker without an external address needs Cloud NAT to reach a package index, or an image."
    )


def fetch_wheel(version: str, sha256: str) -> bytes:
    index = urlsplit(next(filter(None, map(os.environ.get, _INDEX_VARIABLES)), "https://pypi.org/simple"))
    site = f"{index.scheme}://{index.netloc.rpartition('@')[2]}"
    logins = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if index.username:
        logins.add_password(None, site, unquote(index.username), unquote(index.password or ""))
    opener = urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(logins))
    page = f"{site}{index.path.rstrip('/')}/uv/"
    pattern = rf'href="([^"#]*uv-{re.escape(version)}-[^"#]*manylinux_2_17_x86_64[^"#]*)'
    link = re.search(pattern, download(page, opener).decode(errors="replace"))
    if link is None:
        raise Failure(f"the package index at {site} has no uv {version} for x86-64 Linux")
    wheel = download(urljoin(page, html.unescape(link[1])), opener)
    if hashlib.sha256(wheel).hexdigest() != sha256:
        raise Failure(f"the uv {version} wheel from {site} does not have the expected SHA-256, so it was not used")
    return wheel


def install_uv(version: str, sha256: str) -> None:
    with zipfile.ZipFile(io.BytesIO(fetch_wheel(version, sha256))) as wheel:
        program = wheel.read(f"uv-{version}.data/scripts/uv")
    os.makedirs(ours("bin"), exist_ok=True)
    with open(ours("bin", "uv.draft"), "wb") as draft:
        draft.write(program)
    os.chmod(draft.name, 0o755)
    os.replace(draft.name, ours("bin", "uv"))


def has_uv(version: str) -> bool:
    return os.path.exists(ours("bin", "uv")) and version in attempt([ours("bin", "uv"), "--version"]).stdout.split()


def install(module: AnsibleModule) -> dict[str, Any]:
    wanted = module.params
    if has_uv(wanted["uv_version"]) and find_python(wanted["version"]):
        return {"changed": False}
    if not module.check_mode:
        with exclusive("environment"):
            if not has_uv(wanted["uv_version"]):
                install_uv(wanted["uv_version"], wanted["uv_sha256"])
            if not find_python(wanted["version"]):
                mirror = [f"--mirror={wanted['mirror']}"] if wanted["mirror"] else []
                command = [
                    ours("bin", "uv"),
                    "python",
                    "install",
                    "--no-bin",
                    "--no-config",
                    *mirror,
                    wanted["version"],
                ]
                try:
                    run(command, None, **uv_variables())
                except Failure as error:
                    advice = "If workers cannot reach that address, set `python_mirror`."
                    raise Failure(f"Python {wanted['version']} could not be installed: {error}\n{advice}") from error
    return {"changed": True}


if __name__ == "__main__":
    ARGUMENTS = {
        **{name: {"type": "str", "required": True} for name in ("version", "uv_version", "uv_sha256")},
        "mirror": {"type": "str", "default": ""},
    }
    answer(AnsibleModule(ARGUMENTS, supports_check_mode=True), install)
