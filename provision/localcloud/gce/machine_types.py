"""Machine types, and the slices that TPU VMs of each type can form."""

import math
import re
from dataclasses import dataclass

from ..hardware import topologies

TPU7X_IMAGES = "ubuntu-accel-2404-amd64-tpu-tpu7x"
OLDER_TPU_IMAGES = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"


@dataclass(frozen=True)
class MachineType:
    name: str
    cpus: int
    memory_gb: int
    family: str = ""  # An ordinary VM has none.
    chips: int = 0

    @property
    def devices(self) -> int:
        """A TPU7x chip shows as two devices."""
        return self.chips * 2 if self.family == "tpu7x" else self.chips

    @property
    def own_topology(self) -> str:
        return {1: "1x1", 4: "2x2", 8: "2x4"}[self.chips] if self.family == "v6e" else "2x2x1"

    @property
    def image_family(self) -> str:
        return TPU7X_IMAGES if self.family == "tpu7x" else OLDER_TPU_IMAGES

    def size(self, chips: int) -> int:
        """The number in the accelerator type's name."""
        return chips if self.family == "v6e" else chips * 2

    def disk_types(self, *, boot: bool) -> tuple[str, ...]:
        if not self.family:
            return ("pd-standard", "pd-balanced", "pd-ssd")
        own = "pd-balanced" if self.family == "v5p" else "hyperdisk-balanced"
        return (own,) if boot else (own, "hyperdisk-ml")

    def hosts(self, topology: str) -> int | None:
        """How many VMs of this type make a slice of this topology, or None if they cannot."""
        if self.chips != 4 or not re.fullmatch(r"\d{1,3}(x\d{1,3}){1,2}", topology):
            return None
        chips = chips_in(topology)
        known = topologies("v6e" if self.family == "v6e" else "v5p", chips)
        return chips // 4 if chips > 4 and topology in known else None


def chips_in(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))


MACHINE_TYPES = {
    one.name: one
    for one in (
        MachineType("tpu7x-standard-4t", 224, 960, "tpu7x", 4),
        MachineType("ct6e-standard-1t", 44, 176, "v6e", 1),
        MachineType("ct6e-standard-4t", 180, 720, "v6e", 4),
        MachineType("ct6e-standard-8t", 360, 1440, "v6e", 8),
        MachineType("ct5p-hightpu-4t", 208, 448, "v5p", 4),
        MachineType("e2-micro", 2, 1),
        MachineType("e2-small", 2, 2),
        MachineType("e2-medium", 2, 4),
        *(MachineType(f"e2-standard-{cpus}", cpus, cpus * 4) for cpus in (2, 4, 8, 16, 32)),
        *(MachineType(f"e2-highmem-{cpus}", cpus, cpus * 8) for cpus in (2, 4, 8, 16)),
        *(MachineType(f"e2-highcpu-{cpus}", cpus, cpus) for cpus in (2, 4, 8, 16, 32)),
    )
}
