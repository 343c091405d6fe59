"""Run by test_system.py in its namespaces. The local cloud gives the API, and sshd on port 22 is the worker."""

import fcntl
import os
import stat
import subprocess
from pathlib import Path

import pytest

from provision.agent.jobs.limits import LOW_LOCKED_MEMORY_BYTES
from provision.state import keys
from tests.support.lab import PROJECT, ZONE, Lab, wait_until

STAGE = Path(os.environ["STAGE"])
ROOT = STAGE / "root"
HUGEPAGES = "sys/kernel/mm/transparent_hugepage/enabled"


def put(path, text, mode=0o644):
    (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / path).write_text(text)
    (ROOT / path).chmod(mode)


def inside(line):
    return subprocess.run(["chroot", ROOT, "sh", "-ec", line], check=True, capture_output=True, text=True).stdout


def recorded():
    return (ROOT / "tmp/recorded").read_text().splitlines()


@pytest.fixture(scope="module")
def lab():
    assert subprocess.check_output(["ip", "-o", "link", "show", "up"]) == b"", "not in a namespace of its own"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "-t", "proc", "-o", "ro", "proc", ROOT / "proc"], check=True)
    lab = Lab(STAGE / "inner")
    lab.conditions(guest_attributes="blocked")
    lab.variables.update(
        lab.cloud.settings(), TPUVM_SSH_PORT="22", TPUVM_IMAGE_STORE=str(STAGE / "images"), TPUVM_ZONE=ZONE
    )
    # Under another address tpuvm takes this cloud for Google, and leaves the port as it is.
    lab.variables["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"] = lab.cloud.url.rstrip("/")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TPUVM_HOME", str(lab.home))
        put("etc/skel/.ssh/authorized_keys", keys.public_key())
    put("etc/sudoers.d/ada", "ada ALL=(ALL) NOPASSWD: ALL\n", 0o440)
    put("etc/hosts", f"127.0.0.1 localhost metadata.google.internal {os.uname().nodename}\n")
    put(
        "srv/hello/DEBIAN/control", "Package: hello-tpu\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    )
    put("srv/hello/usr/bin/hello-tpu", "#!/bin/sh\necho hello\n", 0o755)
    put("etc/apt/sources.list", "deb [trusted=yes] file:/srv ./\n")
    put(HUGEPAGES, "always [madvise] never\n")
    put("tmp/recorded", "", 0o666)
    for program, answer in (
        ("systemctl", '[ "$1" = is-enabled ] && { grep -q mask /tmp/recorded && echo masked; exit 0; }'),
        ("findmnt", 'for last; do :; done; grep "^mount .* $last$" /tmp/recorded | cut -d" " -f4; exit'),
        ("mount", ""),
    ):
        put(f"usr/local/sbin/{program}", f'#!/bin/sh\n{answer}\necho {program} "$@" >> /tmp/recorded\n', 0o755)
    put("usr/local/sbin/apt-get", '#!/bin/sh\necho apt-get "$@" >> /tmp/recorded\nexec /usr/bin/apt-get "$@"\n', 0o755)
    inside(
        "useradd -m -s /bin/bash -p '*' ada; mkdir -p /run/sshd /run/systemd/system /dev/disk/by-id; cd /srv;"
        "dpkg-deb -b hello hello.deb; { dpkg-deb -f hello.deb; echo Filename: ./hello.deb;"
        "echo Size: $(stat -c %s hello.deb); echo SHA256: $(sha256sum < hello.deb | cut -c1-64); } > Packages"
    )
    subprocess.run(["chroot", ROOT, "/usr/sbin/sshd", "-o", "UsePAM=no"], check=True, env={"PATH": os.environ["PATH"]})
    lab.image = lab("image", "ls", "--json").json[0]["name"]
    return lab


def test_apt_waits_for_the_dpkg_lock_and_the_system_is_tuned(lab):
    lab.configure(apt=["hello-tpu"], image=lab.image, variables={"A": "b c"})
    with open(ROOT / "var/lib/dpkg/lock-frontend", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        process = lab.start("up")
        wait_until(
            lambda: process.poll() is not None or sum("apt-get -q -y install" in line for line in recorded()) > 1
        )
        assert process.poll() is None, process.communicate()[1]
        assert not (ROOT / "usr/bin/hello-tpu").exists()
    err = process.communicate(timeout=120)[1]
    assert process.returncode == 0 and "skipped" not in err, err

    assert lab.sh("hello-tpu; id -un; pwd") == ["hello\nada\n/home/ada/project"]
    assert lab("ssh", "--", 'echo "$A ${TPU_SKIP_MDS_QUERY-unset}"; command -v python').out.startswith(
        "b c unset\n/home/ada/.tpuvm/"
    )
    assert stat.S_IMODE((ROOT / "tmp/tpu_logs").stat().st_mode) == 0o1777
    assert (ROOT / HUGEPAGES).read_text() == "always"
    assert "systemctl mask --now apt-daily.timer apt-daily-upgrade.timer" in recorded()
    assert "SystemMaxUse" in (ROOT / "etc/systemd/journald.conf.d/tpuvm.conf").read_text()
    assert inside("find /home/ada ! -user ada") == ""
    assert lab("up", "--json").json["changes"] == []


def test_requests_reach_the_resident_through_real_sshd(lab):
    assert lab.sh("cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/comm") == ["python3"], "else its parent would be sshd"


def test_the_watchdog_and_repairs_use_sudo(lab):
    lab.configure(image=lab.image, idle_timeout="1h")
    err = lab("up", "--force").err
    assert "will not work" in err and "without sudo" not in err, "there is no metadata server here"
    # This systemctl accepts the unit and never runs it, so the watchdog has to start without it.
    assert "systemctl restart --no-block tpuvm-watchdog.service" in recorded()
    (watchdog,) = wait_until(lambda: lab.lockers(ROOT / "var/lib/tpuvm/warden.lock"))
    assert os.stat(f"/proc/{watchdog}").st_uid == 0
    lab.configure(image=lab.image, idle_timeout="off")
    lab("up")

    put("tmp/libtpu_lockfile", "")
    (ROOT / "tmp/tpu_logs").chmod(0o755)
    before = {one["id"]: one for one in lab("doctor", "--json", code=1).json["findings"]}
    assert "another user" in before["stale-lockfile"]["message"] and "tpu-logs-permission" in before
    after = {one["id"] for one in lab("doctor", "--fix", "--json", code=1).json["findings"]}
    # In a container even root may be unable to raise the limit on locked memory, and `doctor` then has to say so.
    limit = inside("ulimit -l unlimited 2>/dev/null || true; ulimit -Hl").strip()
    is_low = limit != "unlimited" and int(limit) * 1024 < LOW_LOCKED_MEMORY_BYTES
    # The image's torch_xla is an empty package, with no torch and no libtpu beside it.
    unfixable = {"tpu-device-missing", "libtpu-missing", "torch-abi-mismatch"}
    # The worker shares this machine's kernel, and so its count of the processes that were killed for memory.
    assert after - {"host-oom"} == unfixable | ({"memory-limit"} if is_low else set())

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", ROOT / "tmp"], check=True)
    put("tmp/cache/model", "x" * 1_040_000)
    full = {one["id"]: one for one in lab("doctor", "--json", code=1).json["findings"]}["boot-disk-full"]
    subprocess.run(["umount", ROOT / "tmp"], check=True)
    assert "the disk of /tmp has 0.0 GB free. Largest: /tmp/cache" in full["message"]


def test_a_package_that_does_not_exist(lab):
    lab.configure(apt=["no-such-thing"], image=lab.image)
    assert "Unable to locate package no-such-thing" in lab("up", code=1).err


def test_only_a_blank_disk_is_formatted_and_only_when_asked(lab):
    blank, used = (ROOT / f"dev/disk/by-id/google-persistent-disk-{number}" for number in (1, 2))
    blank.write_bytes(bytes(16 << 20))
    used.write_bytes(b"precious" + bytes(16 << 20))
    for name in ("blank", "used"):
        lab.cloud.steer("disk", project=PROJECT, zone=ZONE, name=name, type="pd-balanced")
    first, second = {"name": "blank", "mount": "/data"}, {"name": "used", "mount": "/other", "format": True}

    lab.configure(image=lab.image, disks=[first])
    assert "is blank; set `format: true`" in lab("up", code=1).err and not any(blank.read_bytes())

    lab.configure(image=lab.image, disks=[{**first, "format": True}, second])
    assert "unknown data, so it was left alone" in lab("up", code=1).err
    assert used.read_bytes().startswith(b"precious") and "ext4" in inside(f"blkid -p /{blank.relative_to(ROOT)}")

    used.write_bytes(formatted := blank.read_bytes())
    lab.configure(image=lab.image, disks=[{**first, "format": True}, {**second, "format": False, "read_only": True}])
    lab("up")
    assert blank.read_bytes() == used.read_bytes() == formatted
    assert [line for line in recorded() if line.startswith("mount")] == [
        "mount -o defaults /dev/disk/by-id/google-persistent-disk-1 /data",
        "mount -o ro,noload /dev/disk/by-id/google-persistent-disk-2 /other",
    ]
    assert (ROOT / "etc/fstab").read_text().count("nofail") == 2
