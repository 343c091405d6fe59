"""Get uv and a Python onto a worker. It needs no Ansible, so it can get a worker ready to run Ansible too."""

from __future__ import annotations

import contextlib
import hashlib
import html
import io
import os
import re
import shutil
import time
import urllib.request
import zipfile
from http.client import HTTPException
from urllib.parse import unquote, urljoin, urlsplit

from .worker import Failure, attempt, exclusive, find_python, locked, ours, run, uv_variables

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
    """If the workers share a cache, it keeps the download for the others."""
    os.makedirs(ours("bin"), exist_ok=True)
    cache = os.environ.get("UV_CACHE_DIR") or ours("tmp")
    kept, draft = os.path.join(cache, f"uv-{sha256}"), ours("bin", "uv.draft")
    os.makedirs(cache, exist_ok=True)
    with locked(f"{kept}.lock"):
        if not os.path.exists(kept):
            with zipfile.ZipFile(io.BytesIO(fetch_wheel(version, sha256))) as wheel, open(f"{kept}.new", "wb") as file:
                file.write(wheel.read(f"uv-{version}.data/scripts/uv"))
            os.chmod(file.name, 0o755)
            os.replace(file.name, kept)
    with contextlib.suppress(FileNotFoundError):
        os.remove(draft)
    try:
        os.link(kept, draft)
    except OSError:  # The file is on another disk.
        shutil.copy(kept, draft)
    os.replace(draft, ours("bin", "uv"))


def has_uv(version: str) -> bool:
    return os.path.exists(ours("bin", "uv")) and version in attempt([ours("bin", "uv"), "--version"]).stdout.split()


def provide(version: str, uv_version: str, uv_sha256: str, mirror: str) -> str:
    """The interpreter's path."""
    with exclusive("environment"):
        if not has_uv(uv_version):
            install_uv(uv_version, uv_sha256)
        if not find_python(version):
            options = ["--no-bin", "--no-config", *([f"--mirror={mirror}"] if mirror else [])]
            try:
                run([ours("bin", "uv"), "python", "install", *options, version], None, **uv_variables())
            except Failure as error:
                advice = "If workers cannot reach that address, set `python_mirror`."
                raise Failure(f"Python {version} could not be installed: {error}\n{advice}") from error
    return str(find_python(version))
