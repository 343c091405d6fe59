"""A project on Google, or on whatever stands at the endpoints that gcloud's settings name."""

import functools
from typing import TYPE_CHECKING

from provision.errors import BadInput
from provision.spec import gcloud

if TYPE_CHECKING:
    from provision.cloud.access import AccessApi
    from provision.cloud.compute import ComputeApi
    from provision.cloud.credentials import Caller
    from provision.cloud.tpu import TpuApi


def endpoint(api: str) -> str | None:
    return gcloud.setting("api_endpoint_overrides", api)


def _discovered_endpoints() -> dict[str, str | None]:
    return {api: endpoint(api) for api in ("compute", "oslogin", "cloudresourcemanager")}


class Cloud:
    """Google's libraries are slow to import, so each is loaded when first used."""

    def __init__(self, project: str | None) -> None:
        if not project:
            raise BadInput(
                "no Google Cloud project is set",
                hint="gcloud config set project PROJECT, or give --project (or --local, to try tpuvm with no account)",
            )
        self.project = project

    @functools.cached_property
    def caller(self) -> "Caller":
        from provision.cloud.credentials import find_caller

        return find_caller()

    @functools.cached_property
    def tpu(self) -> "TpuApi":
        from provision.cloud.tpu import TpuApi

        return TpuApi(self.project, self.caller.credentials, endpoint("tpu"))

    @functools.cached_property
    def compute(self) -> "ComputeApi":
        from provision.cloud.compute import ComputeApi

        return ComputeApi(self.project, self.caller.credentials, _discovered_endpoints())

    @functools.cached_property
    def access(self) -> "AccessApi":
        from provision.cloud.access import AccessApi

        return AccessApi(self.project, self.caller.credentials, _discovered_endpoints())
