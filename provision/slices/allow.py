"""Hold what is created or started to `allow`, the user's record of a free grant."""

from provision.catalog.accelerators import AcceleratorType
from provision.spec.model import Spec
from provision.state import home


def outside_grant(spec: Spec, accelerator: AcceleratorType, zones: list[str]) -> list[str]:
    if spec.allow is None:
        return []
    return [zone for zone in zones if not any(grant.covers(zone, accelerator, spec.tier) for grant in spec.allow)]


def allow_problem(spec: Spec, accelerator: AcceleratorType, zones: list[str]) -> str:
    granted = "; ".join(
        " ".join(["/".join(g.tier) or "any tier", "/".join(g.type) or "any type", "in", "/".join(g.zone) or "any zone"])
        for g in spec.allow or []
    )
    return (
        f"{spec.tier} {accelerator.name} in {', '.join(zones)} is outside `allow` in {home.user_config()} "
        f"(it allows: {granted or 'nothing'}). Ask for what it allows, or add this to it"
    )
