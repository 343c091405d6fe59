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
    from provision.cloud.gce.client import GceClient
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
        from provision.cloud.gce.backend import GceBackend
        from provision.cloud.tpu_api.backend import TpuApiBackend

        return {
            TpuApiBackend.name: TpuApiBackend(self.project, lambda: self.caller.credentials, self.config),
            GceBackend.name: GceBackend(self.project, lambda: self.gce),
        }

    def backend_for(self, accelerator: AcceleratorType, asked: str | None = None) -> SliceBackend:
        """The back end that makes new slices of this type."""
        return self.backends[asked or accelerator.backends[0]]

    def backend_of(self, subject: Group | Slice | Order) -> SliceBackend:
        return self.backends[subject.backend]

    def inventory(self, zone: str | None = None) -> Inventory:
        """What all the back ends hold, since none of them lists another's slices. It fails only if they all do."""
        from provision.cloud import parallel
        from provision.cloud.failures import CloudError, Kind
        from provision.cloud.model import Inventory

        def ask(backend: SliceBackend) -> Inventory | CloudError:
            try:
                return backend.inventory(zone)
            except CloudError as error:
                return error

        replies = dict(zip(self.backends, parallel.each(ask, self.backends.values()), strict=True))
        parts = [reply for reply in replies.values() if isinstance(reply, Inventory)]
        unseen = {name: reply for name, reply in replies.items() if isinstance(reply, CloudError)}
        if not parts:
            # An outage goes first, since callers wait that out.
            raise min(unseen.values(), key=lambda error: error.kind in (Kind.API_DISABLED, Kind.FORBIDDEN))
        return Inventory(
            slices=[one for part in parts for one in part.slices],
            requests=[request for part in parts for request in part.requests],
            unreachable=sorted({silent for part in parts for silent in part.unreachable}),
            leftovers=[leftover for part in parts for leftover in part.leftovers],
            unseen=unseen,
        )

    def end_reason_from_history(self, zone: str, name: str, backend: str | None = None) -> EndReason | None:
        """A slice that has vanished no longer says which back end made it, so without `backend` each is asked."""
        for asked in [self.backends[backend]] if backend else self.backends.values():
            if reason := asked.end_reason_from_history(zone, name):
                return reason
        return None

    @functools.cached_property
    def gce(self) -> GceClient:
        from provision.cloud import parallel

        with parallel.LOADING:
            from provision.cloud.gce.client import GceClient

            return GceClient(self.project, self.caller.credentials, self.config)

    @functools.cached_property
    def compute(self) -> ComputeApi:
        from provision.cloud.compute import ComputeApi

        return ComputeApi(self.project, self.caller.credentials, self.config)

    @functools.cached_property
    def access(self) -> AccessApi:
        from provision.cloud.access import AccessApi

        return AccessApi(self.project, self.caller.credentials, self.config)
