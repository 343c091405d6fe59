"""Which cloud to talk to, and as whom. It is a value, so two threads can drive two clouds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from provision.errors import BadInput, TpuvmError
from provision.spec import gcloud

LOOPBACK = "127.0.0.1"
CONTROLLER_ADDRESS = "TPUVM_CONTROLLER_ADDRESS"
_GOOGLE_STORAGE = "https://storage.googleapis.com"


@dataclass(frozen=True)
class CloudConfig:
    """Endpoints and credentials are named as gcloud names them, so the programs that we start read the same ones."""

    variables: Mapping[str, str] = field(repr=False)  # A private copy of the environment. It may hold a token.
    local: bool = False

    @classmethod
    def from_environment(cls, *, local: bool = False) -> "CloudConfig":
        return cls(dict(os.environ), local)

    def at_local_cloud(self, url: str, variables: Mapping[str, str]) -> "CloudConfig":
        """Point at the local cloud that answers at `url` and asks for these variables."""
        merged = {**self.variables, **variables}
        storage = gcloud.variable_name("api_endpoint_overrides", "storage")
        for name in (storage, "STORAGE_EMULATOR_HOST"):
            # The user's own emulator is kept, but not a regional or private address of Google's.
            if ".googleapis.com" in merged.get(name, "").lower():
                del merged[name]
        merged[storage] = merged.get(storage) or url
        for name in ("no_proxy", "NO_PROXY"):
            hosts = [host for host in merged.get(name, "").split(",") if host]
            merged[name] = ",".join(hosts if LOOPBACK in hosts else [*hosts, LOOPBACK])
        return CloudConfig(merged, local=True)

    def child_env(self) -> dict[str, str]:
        """The whole environment for a program that may talk to this cloud: gcloud, ssh, Ansible or another tpuvm."""
        return dict(self.variables)

    def setting(self, section: str, name: str) -> str | None:
        """One of gcloud's properties."""
        return gcloud.setting(self.variables, section, name)

    def endpoint(self, api: str) -> str | None:
        """None stands for Google's usual address."""
        if self.local:
            return self._local_variable(gcloud.variable_name("api_endpoint_overrides", api))
        return self.setting("api_endpoint_overrides", api)

    @property
    def storage_endpoint(self) -> str:
        endpoint = self.variables.get("STORAGE_EMULATOR_HOST") or self.endpoint("storage") or _GOOGLE_STORAGE
        return endpoint.rstrip("/").removesuffix("/storage/v1")

    @property
    def custom_storage_endpoint(self) -> str | None:
        """None stands for Google's usual address."""
        return None if self.storage_endpoint == _GOOGLE_STORAGE else self.storage_endpoint

    @property
    def access_token(self) -> str | None:
        """With none, the credentials are those of whoever is signed in on this machine."""
        name = gcloud.variable_name("auth", "access_token")
        return self._local_variable(name) if self.local else self.variables.get(name) or None

    @property
    def ssh_port(self) -> int:
        port = self.variables.get("TPUVM_SSH_PORT") or "22"
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise BadInput(f"TPUVM_SSH_PORT must be a port number, not {port!r}")
        return int(port)

    @property
    def controller_address(self) -> str | None:
        """On a controller's VM, its internal address. From there workers are reached directly, by theirs."""
        return self.variables.get(CONTROLLER_ADDRESS) or None

    def _local_variable(self, name: str) -> str:
        """There is no default for a local name, because every default leads to Google."""
        if value := self.variables.get(name):
            return value
        raise TpuvmError(f"the local cloud is not in use: {name} is not set", hint='eval "$(tpuvm local env)"')
