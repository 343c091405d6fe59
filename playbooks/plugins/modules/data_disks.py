#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: data_disks
short_description: Mount attached disks
description: A disk is formatted only when asked, and only if it is blank.
options:
  root: {description: Where the system paths start., type: path, default: /}
  disks:
    description: Each has a C(device) name, a C(mount) point, C(read_only) and C(format).
    type: list
    elements: dict
    required: true
"""

import os
import re
import time
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import Failure, answer, attempt, read, run, write

_ARRIVAL_SECONDS = 60
_NOTHING_FOUND = 2  # This is blkid's exit code.
# With `nofail` alone, a shutdown unmounts the disk while jobs are still saving to it. Ordered before logins, it is
# unmounted after they have ended. The price is that logins wait 90 s at boot for a disk that was detached.
_BOOT_OPTIONS = "nofail,x-systemd.before=systemd-user-sessions.service"


def await_device(path: str) -> None:
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            raise Failure(f"the disk {path} did not appear")
        time.sleep(1)


def is_blank(device: str) -> bool:
    """A blank disk has no signature that blkid knows, and no data at its start.

    Both are checked, since blkid also finds no signature on a disk that it cannot read.
    """
    with open(device, "rb") as disk:
        untouched = not disk.read(1 << 20).strip(b"\0")
    return untouched and attempt(["blkid", "--probe", device]).returncode == _NOTHING_FOUND


def file_system(device: str, disk: dict[str, Any]) -> str:
    if is_blank(device):
        if disk["read_only"] or not disk["format"]:
            raise Failure(f"the disk for {disk['mount']} is blank; set `format: true` for it, on a one-host slice")
        run(["mkfs.ext4", "-q", "-m", "0", "-E", "discard", device])
        return "new"
    kind = attempt(["blkid", "--probe", "-o", "value", "-s", "TYPE", device]).stdout.strip()
    if not kind:
        raise Failure(f"the disk for {disk['mount']} holds partitions or unknown data, so it was left alone")
    return kind


def reload_systemd(root: str) -> None:
    if os.path.isdir(os.path.join(root, "run/systemd/system")):
        attempt(["systemctl", "daemon-reload"])


def upgrade_entry(root: str, name: str, check_mode: bool) -> bool:
    """Earlier releases wrote `nofail` alone."""
    table = os.path.join(root, "etc/fstab")
    old = read(table)
    new = re.sub(rf"(?m)^({re.escape(name)} .*,)nofail 0 0$", rf"\g<1>{_BOOT_OPTIONS} 0 0", old)
    return write(table, new, check_mode=check_mode)


def mount(root: str, disk: dict[str, Any], check_mode: bool) -> bool:
    name = f"/dev/disk/by-id/google-{disk['device']}"
    device, target = (os.path.join(root, path.lstrip("/")) for path in (name, disk["mount"]))
    await_device(device)
    if mounted := attempt(["findmnt", "-n", "-o", "SOURCE", "--mountpoint", target]).stdout.strip():
        if os.path.realpath(mounted) != os.path.realpath(device):
            raise Failure(f"{mounted} is mounted on {disk['mount']} already")
        return upgrade_entry(root, name, check_mode)
    if check_mode:
        return True
    kind = file_system(device, disk)
    # Replaying the journal would be a write.
    options = {"ext4": "ro,noload", "xfs": "ro,norecovery"}.get(kind, "ro") if disk["read_only"] else "defaults"
    table = os.path.join(root, "etc/fstab")
    others = [line for line in read(table).splitlines() if line.split()[:1] != [name]]
    write(table, "\n".join([*others, f"{name} {disk['mount']} auto {options},{_BOOT_OPTIONS} 0 0"]) + "\n")
    os.makedirs(target, exist_ok=True)
    run(["mount", "-o", options, device, target])
    if kind == "new":
        os.chmod(target, 0o1777)
    return True


def mount_all(module: AnsibleModule) -> dict[str, Any]:
    changes = [mount(module.params["root"], disk, module.check_mode) for disk in module.params["disks"]]
    if any(changes) and not module.check_mode:
        reload_systemd(module.params["root"])
    return {"changed": any(changes)}


if __name__ == "__main__":
    ARGUMENTS = {
        "root": {"type": "path", "default": "/"},
        "disks": {"type": "list", "elements": "dict", "required": True},
    }
    answer(AnsibleModule(ARGUMENTS, supports_check_mode=True), mount_all)
