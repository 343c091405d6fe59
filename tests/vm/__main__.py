"""`make test-vm`: build the guest, then run its tests where the only network is loopback. Arguments go to pytest."""

import os
import platform
import shutil
import sys

from tests.support import gcsfuse
from tests.vm import image

_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "debootstrap": "debootstrap",
    "mke2fs": "e2fsprogs",
    "ip": "iproute2",
    "unshare": "util-linux",
    "ssh": "openssh-client",
    "git": "git",
}


def require_tools():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("The tests on a guest need Linux on x86-64.")
    if os.geteuid() != 0:
        sys.exit("The tests on a guest need root, for debootstrap and for namespaces of their own.")
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        sys.exit(f"The tests on a guest need more programs. On Debian or Ubuntu: apt-get install {' '.join(missing)}")


def main(arguments):
    require_tools()
    image.build_boot_disk()
    image.download_wheels()
    if package := gcsfuse.package():
        shutil.copy(package, image.INDEX)
    print(f"The guest's console goes to {image.CACHE / 'console.log'}.", flush=True)
    isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    tests = [sys.executable, "-m", "pytest", "-m", "vm", "-v", "--durations=0", "tests/vm", *arguments]
    # A shell is the first process, since something has to reap orphans. QEMU cannot outlive it.
    os.execvp("unshare", [*isolated, "bash", "-c", '"$@"; exit', "bash", *tests])


if __name__ == "__main__":
    main(sys.argv[1:])
