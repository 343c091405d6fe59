"""One local worker: its files, its variables and its processes."""

import asyncio
import os
import re
import shlex
import shutil
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from .control import STORAGE_PREFIX, own_storage_endpoint, storage_variables

TOKEN_PREFIX = "local-worker-"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_INHERITED = re.compile(
    r"SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|(?i:(https?|all|no)_proxy)"
    r"|PIP_(CERT|INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST)"
    r"|UV_(INDEX|INDEX_URL|DEFAULT_INDEX|EXTRA_INDEX_URL|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST)"
    r"|UV_PYTHON_(SEARCH_PATH|INSTALL_MIRROR|DOWNLOADS_JSON_URL)"
)
# These keep frameworks on the CPU, away from the metadata address, and out of this machine's /tmp.
_NO_TPU = {
    "TPUVM_PLATFORM": "cpu",
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "TPU_SKIP_MDS_QUERY": "1",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # Without libtpu, TorchTPU aborts `import torch`.
    "GLOO_SOCKET_IFNAME": "lo",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SSH_CONFIG = """\
Include "{config}"
IdentitiesOnly yes
IdentityFile "{folder}/id_ed25519"
UserKnownHostsFile "{folder}/known_hosts"
"""
# The names of a slice's VMs resolve, as in Google's internal DNS.
_GETENT = """[ "$1" = ahostsv4 ] && exec grep -wF -- "$2" {hosts}; exec /usr/bin/getent "$@\""""
_PROFILE = """\
for profile in "$HOME/.bash_profile" "$HOME/.bash_login" "$HOME/.profile"; do
    if [ -f "$profile" ]; then . "$profile"; break; fi
done
"""


def _python_search_path() -> str:
    """Where this machine keeps Pythons. A virtual environment or a shim is no use under another home."""
    folders = [Path(folder) for folder in os.environ.get("PATH", "").split(os.pathsep) if folder]
    plain = [f for f in folders if f.name != "shims" and not os.path.exists(f.parent / "pyvenv.cfg")]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.*/bin")
    managed = Path.home().glob(".local/share/uv/python/cpython-*/bin")
    return os.pathsep.join(map(str, [Path(sys.base_prefix, "bin"), *plain, *sorted(pyenv), *sorted(managed)]))


@dataclass
class Machine:
    root: Path
    secret: str  # The metadata server knows the worker by this.
    hostname: str
    internal_ip: str
    ssh_port: int
    device_files: list[str]
    declared: dict[str, str]
    overrides: dict[str, str]  # An empty value removes the variable.
    siblings: dict[str, str] = field(default_factory=dict)  # These are internal addresses, by host name.
    external_ip: str | None = None
    published_key: str | None = None
    services: "asyncio.Task[None] | None" = None
    shutdown: "asyncio.Task[None] | None" = None
    preempted: bool = False  # This is what its metadata server reports.
    process_groups: set[int] = field(default_factory=set)
    connections: set[asyncssh.SSHServerConnection] = field(default_factory=set)
    logins: int = 0
    host_key: asyncssh.SSHKey = field(init=False)
    _variables: dict[str, str] = field(init=False)

    def install(self) -> None:
        """Give the worker a fresh boot disk."""
        self.replace_host_key()
        self.published_key = None
        for folder in ("bin", "etc", "home", "tmp", "dev/vfio"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for device in self.device_files:
            (self.root / device).touch()
        (self.root / "etc/profile").write_text(_PROFILE)
        self._tool("sudo", "echo 'sudo: a password is required' >&2; exit 1")
        self._tool("hostname", f"echo {self.hostname}")
        self._tool("getent", _GETENT.format(hosts=shlex.quote(str(self.root / "etc/hosts"))))
        (self.root / "etc/hosts").write_text("".join(f"{ip} {name}\n" for name, ip in self.siblings.items()))
        # OpenSSH looks for its files under the account's home, whatever HOME says.
        self._tool(
            "ssh",
            f'exec {shlex.quote(shutil.which("ssh") or "/usr/bin/ssh")} -F "$HOME.ssh_config" '
            f'-b {self.internal_ip} "$@"',
        )
        self._variables = self._machine_variables()
        search_path = self._variables["UV_PYTHON_SEARCH_PATH"]
        (self.root / "bin/python3").symlink_to(shutil.which("python3", path=search_path) or sys.executable)

    def _machine_variables(self) -> dict[str, str]:
        fixed = {
            **_NO_TPU,
            **self.declared,
            "TPUVM_INTERNAL_ADDRESS": self.internal_ip,
            "TPUVM_SYSTEM_ROOT": str(self.root),
            "TPU_LOG_DIR": str(self.root / "tmp/tpu_logs"),
            # JAX 0.12 matches collectives by a digest that takes in source paths. Real workers all have the same
            # home, and these do not, so without this a pod hangs in its first all-reduce.
            "JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": f"^{re.escape(str(self.root.resolve()))}",
            "JAX_COORDINATOR_BIND_ADDRESS": f"{self.internal_ip}:{self.declared['TPUVM_COORDINATOR_PORT']}",
        }
        variables = {
            "UV_PYTHON_SEARCH_PATH": _python_search_path(),
            **{name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)},
            **self._storage_variables(),
            **fixed,
            "TPUVM_FIXED_VARIABLES": " ".join(fixed),
            "PATH": f"{self.root / 'bin'}:{_SYSTEM_PATH}",
            "TMPDIR": str(self.root / "tmp"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            **self.overrides,
        }
        return {name: value for name, value in variables.items() if value}

    def _storage_variables(self) -> dict[str, str]:
        """These are not among the fixed ones, so that `vars` can name another emulator."""
        api = f"http://{self.declared['GCE_METADATA_IP']}"
        return storage_variables(own_storage_endpoint() or f"{api}{STORAGE_PREFIX}{TOKEN_PREFIX}{self.secret}")

    def _tool(self, name: str, script: str) -> None:
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def replace_host_key(self) -> None:
        self.host_key = asyncssh.generate_private_key("ssh-ed25519")

    def public_host_key(self) -> str:
        return self.host_key.export_public_key().decode().split()[1]

    def home(self, login: str) -> Path:
        home = self.root / "home" / login
        if not os.path.exists(f"{home}.ssh_config"):  # A startup script may have made the home itself.
            home.mkdir(exist_ok=True)
            folder = str(home / ".ssh")
            settings = _SSH_CONFIG.format(config=f"{folder}/config", folder=folder.replace("%", "%%"))
            Path(f"{home}.ssh_config").write_text(f"{settings}User {login}\nPort {self.ssh_port}\n")
            if os.path.isdir("/etc/skel"):
                there = os.listdir(home)
                shutil.copytree("/etc/skel", home, symlinks=True, ignore=lambda *_: there, dirs_exist_ok=True)
        return home

    def variables(self, login: str) -> dict[str, str]:
        return {**self._variables, "HOME": str(self.home(login)), "USER": login, "LOGNAME": login}

    async def run_at_boot(self, script: str) -> None:
        """Run a startup script. This returns once the script has ended, and what it left in the background too."""
        path = self.root / "etc/startup-script"
        path.write_text(script)
        path.chmod(0o700)
        ours, inherited = socket.socketpair()  # Ours is at its end once no process has the other.
        ours.setblocking(False)
        with ours, inherited, open(self.root / "etc/startup-script.log", "a") as log:
            await asyncio.create_subprocess_exec(
                "/bin/bash",
                "-c",
                '"$0"',
                path,
                env=self._variables,
                cwd=self.root,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[inherited.fileno()],
            )
            inherited.close()
            await asyncio.get_running_loop().sock_recv(ours, 1)

    def bytes_from_outside(self) -> int:
        """Return the bytes received on its open connections from outside the slice, as the kernel counts them."""
        sockets = [c.get_extra_info("socket") for c in self.connections]
        outside = [one for one in sockets if one and one.getsockname()[0] == self.external_ip]
        infos = [one.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136) for one in outside]
        return sum(int.from_bytes(info[128:], sys.byteorder) for info in infos)  # This field is tcpi_bytes_received.
