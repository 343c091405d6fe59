"""A project on Google, or on whatever stands at the endpoints of its `CloudConfig`."""

import functools
from typing import TYPE_CHECKING

from provision.cloud.config import CloudConfig
from provision.errors import BadInput

if TYPE_CHECKING:
    from provision.cloud.access import AccessApi
    from provision.cloud.compute import ComputeApi
    from provision.cloud.credentials import Caller
    from provision.cloud.tpu import TpuApi


class Cloud:
    """Google's libraries are slow to import, so each is loaded when first used."""

    def __init__(self, project: str | None, config: CloudConfig) -> None:
        if not project:
            raise BadInput(
                "no Google Cloud project is set",
                hint="gcloud config set project PROJECT, or give --project (or --local, to try tpuvm with no account)",
            )
        self.project = project
        self.config = config

    @functools.cached_property
    def caller(self) -> "Caller":
        from provision.cloud.credentials import find_caller

        return find_caller(self.config)

    @functools.cached_property
    def tpu(self) -> "TpuApi":
        from provision.cloud.tpu import TpuApi

        return TpuApi(self.project, self.caller.credentials, self.config)

    @functools.cached_property
    def compute(self) -> "ComputeApi":
        from provision.cloud.compute import ComputeApi

        return ComputeApi(self.project, self.caller.credentials, self.config)

    @functools.cached_property
    def access(self) -> "AccessApi":
        from provision.cloud.access import AccessApi

        return AccessApi(self.project, self.caller.credentials, self.config)
