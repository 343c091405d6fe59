#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: system_tuning
short_description: Tune a TPU worker's system
description:
  - Quiets apt's timers, caps system logs, turns on hugepages, and shares and trims libtpu's log folder, across reboots.
  - Lifts the limit on locked memory, and keeps the login's shared memory after it logs out.
options:
  root: {description: Where the system paths start., type: path, default: /}
"""

import contextlib
import os
import resource
import shutil
import stat
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import answer, attempt, read, run, write

_HUGEPAGES = "sys/kernel/mm/transparent_hugepage/enabled"
_APT_TIMERS = ("apt-daily.timer", "apt-daily-upgrade.timer")
_LIMITS = "etc/security/limits.d/tpuvm.conf"
_JOURNAL = "etc/systemd/journald.conf.d/tpuvm.conf"
# Anyone can write to this folder, so root follows no link in it. Files still in use are emptied and not removed.
_TRIM_TPU_LOGS = (
    "find /tmp/tpu_logs -xdev -type f -links 1 \\( -mmin +2880 -delete -o -size +200M "
    "-execdir dd if=/dev/null of={} oflag=nofollow,nonblock conv=nocreat status=none \\; \\) 2> /dev/null"
)
_FILES = {
    _LIMITS: "* - memlock unlimited\n",
    "etc/tmpfiles.d/tpuvm.conf": f"d /tmp/tpu_logs 1777 root root -\nw /{_HUGEPAGES} - - - - always\n",
    _JOURNAL: "[Journal]\nSystemMaxUse=1G\n",
    # Google's health agent has filled boot disks through syslog. The system's own rotation is weekly.
    "etc/tpuvm/logrotate.conf": (
        "/var/log/syslog /var/log/kern.log {\n    su root root\n    size 500M\n    rotate 1\n    missingok\n"
        "    copytruncate\n}\n"
    ),
    "etc/cron.d/tpuvm": (
        "*/10 * * * * root [ ! -x /usr/sbin/logrotate ] || "
        "/usr/sbin/logrotate --state /var/lib/tpuvm-logrotate /etc/tpuvm/logrotate.conf\n"
        f"*/10 * * * * root {_TRIM_TPU_LOGS}\n"
    ),
}


def share_log_folder(path: str, check_mode: bool) -> bool:
    """libtpu makes it for the first user alone, and then fails to log for everyone else."""
    if os.path.islink(path) or (os.path.isdir(path) and stat.S_IMODE(os.stat(path).st_mode) == 0o1777):
        return False
    if not check_mode:
        os.makedirs(path, exist_ok=True)
        os.chmod(path, 0o1777)
    return True


def enable_hugepages(path: str, check_mode: bool) -> bool:
    if not os.path.exists(path) or "[always]" in read(path):
        return False
    if not check_mode:
        with open(path, "w") as setting:
            setting.write("always")
    return True


def quiet_timers(check_mode: bool) -> bool:
    """Masked, since stopped timers come back and take dpkg's lock again. An upgrade under way is left to finish."""
    live = [unit for unit in _APT_TIMERS if attempt(["systemctl", "is-enabled", unit]).stdout.strip() != "masked"]
    if live and not check_mode:
        # A timer that is masked while it runs counts as failed, and the whole system as degraded.
        attempt(["systemctl", "stop", *live])
        run(["systemctl", "mask", "--now", *live])
    return bool(live)


def enable_linger(root: str, check_mode: bool) -> bool:
    """Or logind may empty the login's part of /dev/shm when its last session closes, under a detached job."""
    login = os.environ.get("SUDO_USER")
    if not login or not shutil.which("loginctl") or os.path.exists(os.path.join(root, "var/lib/systemd/linger", login)):
        return False
    # A system without logind has no need of this, so a failure is not an error.
    return check_mode or attempt(["loginctl", "enable-linger", login]).returncode == 0


def lift_locked_memory_of_open_logins(root: str) -> None:
    """limits.d is read only at login, and later shells and jobs share the SSH connection that is open now."""
    processes, uid = os.path.join(root, "proc"), os.environ.get("SUDO_UID")
    if not uid or not os.path.isdir(processes):
        return
    for pid in filter(str.isdigit, os.listdir(processes)):
        with contextlib.suppress(OSError):
            if f"\nUid:\t{uid}\t" in read(os.path.join(processes, pid, "status")):
                resource.prlimit(int(pid), resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def tune(module: AnsibleModule) -> dict[str, Any]:
    root, check_mode = module.params["root"], module.check_mode
    written = [name for name, text in _FILES.items() if write(os.path.join(root, name), text, check_mode=check_mode)]
    changes = [
        bool(written),
        share_log_folder(os.path.join(root, "tmp/tpu_logs"), check_mode),
        enable_hugepages(os.path.join(root, _HUGEPAGES), check_mode),
    ]
    if _LIMITS in written and not check_mode:
        lift_locked_memory_of_open_logins(root)
    if os.path.isdir(os.path.join(root, "run/systemd/system")) and shutil.which("systemctl"):
        changes += [quiet_timers(check_mode), enable_linger(root, check_mode)]
        if _JOURNAL in written and not check_mode:
            run(["systemctl", "restart", "systemd-journald"])
    return {"changed": any(changes)}


if __name__ == "__main__":
    answer(AnsibleModule({"root": {"type": "path", "default": "/"}}, supports_check_mode=True), tune)
