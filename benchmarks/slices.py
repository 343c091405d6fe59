"""The slices that `make bench` measures on. Each is made when a row first needs it, in a project of its own."""

import os
import shlex
from pathlib import Path

from relay import Relay
from stage import commit, shell, write_tree

from provision.localcloud.control import LocalCloud

FAST_SSH = ["-oKexAlgorithms=curve25519-sha256", "-oControlMaster=auto", "-oControlPersist=5m", "-oControlPath=../%C"]


class Slices:
    def __init__(self, cloud: LocalCloud, relay: Relay) -> None:
        self.cloud = cloud
        self.relay = relay
        self._ports: dict[str, int] = {}

    def enter(self, name: str, *, relayed: bool = False, files: int = 0, size: int = 1000) -> bool:
        """Go to the project of this name. Whether it is new, and so has no slice yet."""
        is_new = name not in self._ports
        port = self._ports.setdefault(name, self.relay.port if relayed else self.cloud.ssh_port)
        os.environ["TPUVM_SSH_PORT"] = str(port)
        self.relay.delay = 0
        Path("..", name).mkdir(exist_ok=True)
        os.chdir(f"../{name}")
        if is_new:
            shell("git init -q .")
            if files:
                write_tree(files, size)
                commit()
        return is_new

    def use(self, name: str, workers: int, *, relayed: bool = False, files: int = 0, size: int = 1000) -> None:
        if self.enter(name, relayed=relayed, files=files, size=size):
            shell(f"tpuvm up {name} --type v3-{8 * workers}")

    def gcloud(self, verb: str, rest: str) -> str:
        """The line for gcloud's ssh or scp to all workers, over the same link as tpuvm in this project."""
        port = f"-{'p' if verb == 'ssh' else 'P'}{os.environ['TPUVM_SSH_PORT']}"
        flags = " ".join(f"--{verb}-flag={flag}" for flag in (port, *FAST_SSH))
        return gcloud(f"{verb} {rest} --worker=all {flags}")


def gcloud(rest: str) -> str:
    """The line for one of gcloud's commands on TPU VMs."""
    home = Path("../gcloud").resolve()
    if not home.exists():
        (home / ".ssh").mkdir(parents=True)
        shell(f"ssh-keygen -q -t rsa -N '' -f {shlex.quote(str(home))}/.ssh/google_compute_engine")
    quiet = "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true"
    where = f"HOME={home} CLOUDSDK_CONFIG=../gcloud/config CLOUDSDK_CORE_CHECK_GCE_METADATA=false"
    return f"{where} {quiet} gcloud -q compute tpus tpu-vm {rest} --zone=europe-west4-a"


def ssh(name: str) -> str:
    return f"ssh -F {os.environ['TPUVM_HOME']}/slices/{name}/ssh_config"


def on_all(workers: int, command: str) -> str:
    """The line that runs the command for each worker `$n`, all at once."""
    return f"for n in {{0..{workers - 1}}}; do {command} & p+=($!); done; for n in ${{p[@]}}; do wait $n || exit; done"
