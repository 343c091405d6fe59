"""Hold what is created or started to `allow`, the user's record of a free grant."""

from provision.catalog.accelerators import AcceleratorType
from provision.spec.model import Grant, Spec
from provision.state import home


def outside_grant(spec: Spec, accelerator: AcceleratorType, zones: list[str]) -> list[str]:
    if spec.allow is None:
        return []
    return [
        zone
        for zone in zones
        if not any(grant.covers(zone, accelerator, spec.tier, spec.backend) for grant in spec.allow)
    ]


def _describe(grant: Grant) -> str:
    what = f"{'/'.join(grant.tier) or 'any tier'} {'/'.join(grant.type) or 'any type'}"
    through = f" through {'/'.join(grant.backend)}" if grant.backend else ""
    return f"{what} in {'/'.join(grant.zone) or 'any zone'}{through}"


def allow_problem(spec: Spec, accelerator: AcceleratorType, zones: list[str]) -> str:
    granted = "; ".join(map(_describe, spec.allow or []))
    by_backend = any(grant.backend for grant in spec.allow or [])
    through = f" through {spec.backend or accelerator.backends[0]}" if by_backend else ""
    return (
        f"{spec.tier} {accelerator.name} in {', '.join(zones)}{through} is outside `allow` in {home.user_config()} "
        f"(it allows: {granted or 'nothing'}). Ask for what it allows, or add this to it"
    )
