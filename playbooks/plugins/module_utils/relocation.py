"""Fit an environment from an image to its new folder, home and interpreter."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
import time
from typing import Any
from urllib.parse import quote

from .worker import home, ours, read, write

_HOLD_PATHS = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")


def relocate(folder: str, origin: dict[str, Any], python: str) -> None:
    """`origin` has the `home` and the environment's `folder` that the image was packed from."""
    moves = {origin["folder"]: folder, origin["home"] + "/": home() + "/"}
    moves.update({quote(old): quote(new) for old, new in list(moves.items()) if quote(old) != old})
    pattern = re.compile("|".join(map(re.escape, sorted(moves, key=len, reverse=True))))

    def moved(text: str) -> str:
        return pattern.sub(lambda match: moves[match[0]], text)

    site = os.path.join(glob.escape(folder), "lib/python*/site-packages")
    for path in (found for name in _HOLD_PATHS for found in glob.glob(f"{site}/{name}")):
        write(path, moved(read(path)))
    for path in glob.glob(os.path.join(glob.escape(folder), "bin/*")):
        if not os.path.islink(path) and os.path.isfile(path) and _is_script(path):
            write(path, _fitting_first_line(moved(read(path)), folder), mode=0o755)
    for link in _links_in(folder):
        _relink(link, moved(os.readlink(link)))
    _relink(os.path.join(folder, "bin", "python"), python)
    config = os.path.join(folder, "pyvenv.cfg")
    write(config, re.sub(r"(?m)^home = .*", lambda _: f"home = {os.path.dirname(python)}", read(config)))


def _links_in(top: str) -> list[str]:
    """A folder's listing tells each entry's type, so no file has to be looked at."""
    links, folders = [], [top]
    for folder in folders:
        for entry in os.scandir(folder):
            if entry.is_symlink():
                links.append(entry.path)
            elif entry.is_dir():
                folders.append(entry.path)
    return links


def _is_script(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _fitting_first_line(script: str, folder: str) -> str:
    """The kernel cannot take an interpreter's path that is long or has a space, as the new one may."""
    first, _, rest = script.partition("\n")
    if first.startswith(f"#!{folder}/") and (" " in folder or len(first) > 127):
        return f"#!/bin/sh\n'''exec' {shlex.quote(os.path.join(folder, 'bin', 'python'))} \"$0\" \"$@\"\n' '''\n{rest}"
    return script


def _relink(link: str, target: str) -> None:
    if os.readlink(link) != target:
        os.remove(link)
        os.symlink(target, link)


def place_extras(unpacked: str, paths: list[str]) -> None:
    """Move an image's extra paths into the home. What stood there goes to the backups."""
    backup = ours("backups", f"image-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    for path in paths:
        if os.path.lexists(home(path)):
            _move(home(path), os.path.join(backup, path))
        _move(os.path.join(unpacked, "home", path), home(path))


def _move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.move(source, target)
