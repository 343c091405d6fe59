"""What tpuvm needs of an API that makes slices. Nothing above a back end knows that API's resources or states.

tests/contract/test_backend.py holds every back end, and the fake one, to what is promised here.
"""

from typing import Protocol

from provision.cloud.group import Group
from provision.cloud.model import GuestFacts, Inventory, Leftover, Order, SelfDeletePlan, Slice, SliceUpdate
from provision.cloud.states import EndReason


class SliceBackend(Protocol):
    """Failures are `CloudError`s. Reads are retried, but changes are not: after a lost reply, look first."""

    name: str  # Slices, orders and workers' plans carry it, so it is stored and must never change.

    def inventory(self, zone: str | None = None) -> Inventory:
        """Every slice and request in the zone or the project, whoever made it and whatever its state."""

    def offers(self, zone: str, accelerator: str) -> bool:
        """Whether the zone has this type at all, which says nothing of whether any are free."""

    def create(self, order: Order) -> None:
        """Returns once the slice or its request is listed.

        A lack of capacity is either raised, and then nothing is left, or listed as the `failure` of a waiting slice.
        """

    def delete(self, group: Group) -> None:
        """Delete the slices, their request and whatever else was made for them. Only a later look proves it done."""

    def delete_leftover(self, leftover: Leftover) -> None:
        """Delete one of the inventory's leftovers. It is no failure if it has gone, or has come into use."""

    def why_cannot_delete_yet(self, group: Group) -> str | None:
        """What has to pass before Google accepts a deletion, if anything."""

    def delete_command(self, group: Group) -> str:
        """The gcloud command with which a person can delete it."""

    def stop(self, group: Group) -> None: ...

    def start(self, group: Group) -> None: ...

    def why_cannot_stop(self, group: Group) -> str | None:
        """Why it cannot be stopped and started again, or None if it can."""

    def update(self, target: Slice, update: SliceUpdate) -> None: ...

    def guest_facts(self, target: Slice) -> list[GuestFacts] | None:
        """One for each worker, or None where a policy blocks guest attributes."""

    def end_reason_from_history(self, zone: str, name: str) -> EndReason | None:
        """Why a spot slice that has no request has stopped or vanished, or None if Google's records do not prove it."""

    def self_delete_plan(self, subject: Group | Order) -> SelfDeletePlan:
        """What the workers need in order to end their own slice. It is the same before and after the creation."""
