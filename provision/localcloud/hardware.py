"""What an accelerator type is made of, and which runtime versions can drive it."""

import math
import re
from dataclasses import dataclass

from .refusals import Json, invalid

_FAMILIES = {2: "v2", 4: "v3", 7: "v4", 9: "v5litepod", 10: "v5p", 11: "v6e"}
_ENUM_NAMES = {"v2": "V2", "v3": "V3", "v4": "V4", "v5litepod": "V5LITE_POD", "v5p": "V5P", "v6e": "V6E"}
_FLAT = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_SMALL_CUBES = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4"}
_OWN_RUNTIME = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}


def topologies(family: str, chips: int) -> list[str]:
    if family in ("v4", "v5p"):
        if chips in _SMALL_CUBES:
            return [_SMALL_CUBES[chips]]
        if not 0 < chips <= (2048 if family == "v4" else 6144):
            return []
        shapes = [
            (x, y, chips // (x * y))
            for x in range(4, 20, 4)
            for y in range(x, 40, 4)
            if chips % (x * y * 4) == 0 and chips // (x * y) >= y
        ]
        return ["x".join(map(str, shape)) for shape in sorted(shapes, key=sum)]
    sizes = {"v2": (4, 16, 64, 128, 256), "v3": (4, 16, 32, 64, 128, 256, 512, 1024)}.get(family, tuple(_FLAT))
    return [{**_FLAT, 512: "16x32", 1024: "32x32"}[chips]] if chips in sizes else []


@dataclass(frozen=True)
class Hardware:
    family: str
    chips: int
    topology: str

    @property
    def size(self) -> int:
        return self.chips if self.family in ("v5litepod", "v6e") else self.chips * 2

    @property
    def type(self) -> str:
        return f"{self.family}-{self.size}"

    @property
    def workers(self) -> int:
        return 1 if self.family in ("v5litepod", "v6e") and self.chips <= 8 else self.chips // 4

    @property
    def devices_per_worker(self) -> int:
        return self.chips // self.workers * (2 if self.family in ("v2", "v3") else 1)

    def config(self) -> Json:
        return {"type": _ENUM_NAMES[self.family], "topology": self.topology}

    def device_files(self, runtime: str) -> list[str]:
        """A runtime for other chips gives no devices. The service accepts one, and the worker then finds no TPU."""
        if not runtime.startswith("tpu-vm-tf-") and _OWN_RUNTIME.get(self.family, runtime) != runtime:
            return []
        prefix = "dev/vfio/" if self.family in _OWN_RUNTIME else "dev/accel"
        return [f"{prefix}{chip}" for chip in range(self.chips // self.workers)]


def requested(node: Json, zone: str) -> Hardware:
    if ("acceleratorType" in node) == ("acceleratorConfig" in node):
        raise invalid("exactly one of accelerator_type and accelerator_config must be set")
    if config := node.get("acceleratorConfig"):
        families: dict[object, str] = dict([*_FAMILIES.items(), *((v, k) for k, v in _ENUM_NAMES.items())])
        family, topology = families.get(config.get("type")), config.get("topology", "")
        if family and re.fullmatch(r"\d{1,4}(x\d{1,4}){1,2}", topology):
            chips = math.prod(map(int, topology.split("x")))
            if topology in topologies(family, chips):
                return Hardware(family, chips, topology)
        raise invalid("Invalid AcceleratorConfig")
    name = node["acceleratorType"]
    family, _, size = name.rpartition("-")
    if family in _ENUM_NAMES and size.isdecimal():
        chips = int(size) if family in ("v5litepod", "v6e") else int(size) // 2
        for topology in topologies(family, chips):
            if (hardware := Hardware(family, chips, topology)).type == name:
                return hardware
    raise invalid(f"the accelerator {name} was not found in zone {zone}")
