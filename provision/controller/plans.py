"""A plan of deletions that has controllers in it."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from provision.slices.cleanup import DeletionPlan

if TYPE_CHECKING:
    from provision.cloud.gce.controller_vms import ControllerVm


@dataclass(frozen=True)
class PlanWithControllers(DeletionPlan):
    controllers: "list[ControllerVm]" = field(default_factory=list)

    @classmethod
    def of(cls, plan: DeletionPlan, *controllers: "ControllerVm") -> "PlanWithControllers":
        parts = {part.name: getattr(plan, part.name) for part in dataclasses.fields(DeletionPlan)}
        return cls(**parts, controllers=list(controllers))

    def describe(self) -> list[str]:
        return [*(vm.describe() for vm in self.controllers), *super().describe()]
