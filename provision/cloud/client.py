"""A project on Google, or on whatever stands at the endpoints of its `CloudConfig`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from provision.cloud.config import CloudConfig
from provision.errors import BadInput

if TYPE_CHECKING:
    from provision.catalog.accelerators import AcceleratorType
    from provision.cloud.access import AccessApi
    from provision.cloud.backend import SliceBackend
    from provision.cloud.compute import ComputeApi
    from provision.cloud.credentials import Caller
    from provision.cloud.group import Group
    from provision.cloud.model import Inventory, Order, Slice
    from provision.cloud.states import EndReason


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
    def caller(self) -> Caller:
        from provision.cloud.credentials import find_caller

        return find_caller(self.config)

    @functools.cached_property
    def backends(self) -> dict[str, SliceBackend]:
        """Every API that may hold slices, by its name."""
        from provision.cloud.tpu_api.backend import TpuApiBackend

        return {TpuApiBackend.name: TpuApiBackend(self.project, lambda: self.caller.credentials, self.config)}

    def backend_for(self, accelerator: AcceleratorType, asked: str | None = None) -> SliceBackend:
        """The back end that makes new slices of this type."""
        return self.backends[asked or accelerator.backends[0]]

    def backend_of(self, subject: Group | Slice | Order) -> SliceBackend:
        return self.backends[subject.backend]

    def inventory(self, zone: str | None = None) -> Inventory:
        """What all the back ends hold, since none of them lists another's slices."""
        from provision.cloud.model import Inventory

        parts = [backend.inventory(zone) for backend in self.backends.values()]
        return Inventory(
            slices=[one for part in parts for one in part.slices],
            requests=[request for part in parts for request in part.requests],
            unreachable=sorted({silent for part in parts for silent in part.unreachable}),
        )

    def end_reason_from_history(self, zone: str, name: str) -> EndReason | None:
        """A slice that has vanished no longer says which back end made it, so each is asked."""
        for backend in self.backends.values():
            if reason := backend.end_reason_from_history(zone, name):
                return reason
        return None

    @functools.cached_property
    def compute(self) -> ComputeApi:
        from provision.cloud.compute import ComputeApi

        return ComputeApi(self.project, self.caller.credentials, self.config)

    @functools.cached_property
    def access(self) -> AccessApi:
        from provision.cloud.access import AccessApi

        return AccessApi(self.project, self.caller.credentials, self.config)
