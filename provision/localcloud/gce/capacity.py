"""Whether a zone serves a request for TPU VMs: its condition, the allowlist and quota. Small VMs always fit."""

from ..world import World
from . import errors
from .errors import ComputeRefusal, OperationError
from .model import Instance
from .resources import region_of


def admit(world: World, instance: Instance) -> None:
    """Refuse what Google refuses before any operation starts."""
    name, zone, model = instance.machine_type.name, instance.zone, instance.provisioning_model
    if not instance.machine_type.family:
        return
    condition = world.conditions.zones.get(zone)
    needs_allowlist = instance.machine_type.family == "tpu7x" and model in ("SPOT", "FLEX_START")
    if condition == "rate-limit":
        raise ComputeRefusal("rateLimitExceeded", "Rate Limit Exceeded")
    if condition == "no-tier" or (needs_allowlist and not world.conditions.tpu7x_allowlisted):
        raise ComputeRefusal("forbidden", f"This project is not allowed to use {name} as {model} in zone {zone}.")
    if condition == "not-available" or (condition == "no-queue" and model == "FLEX_START"):
        raise errors.invalid("scheduling.provisioningModel", model, f"It is not supported for {name} in {zone}.")


def _needs_quota(instance: Instance) -> bool:
    reserved = instance.body.get("reservationAffinity", {}).get("values")
    return bool(instance.machine_type.family) and not reserved


def over_quota(world: World, wanted: list[Instance]) -> OperationError | None:
    """Each API has a quota of its own, so nodes of the TPU API do not count here."""
    first = wanted[0]
    limit = {**world.conditions.quota, **world.conditions.compute_quota}.get(first.zone)
    if limit is None or not _needs_quota(first):
        return None
    others = [one for one in world.engine.instances.values() if one not in wanted and _needs_quota(one)]
    holders = [one for one in others if one.status not in ("PENDING", "TERMINATED")]
    here = [one for one in (*holders, *wanted) if (one.project, one.zone) == (first.project, first.zone)]
    if sum(one.machine_type.size(one.machine_type.chips) for one in here) <= limit:
        return None
    family = first.machine_type.family
    preemptible = first.provisioning_model in ("SPOT", "FLEX_START")
    metric = f"PREEMPTIBLE_TPU_{family.upper()}" if preemptible else "TPUS_PER_TPU_FAMILY"
    chips = limit // first.machine_type.size(1)
    message = f"Quota '{metric}' exceeded. Limit: {chips:.1f} in region {region_of(first.zone)}."
    return OperationError("QUOTA_EXCEEDED", 403, message)


def stockout(zone_path: str) -> OperationError:
    message = (
        f"The zone '{zone_path}' does not have enough resources available to fulfill the request. "
        "Try a different zone, or try again later."
    )
    return OperationError("ZONE_RESOURCE_POOL_EXHAUSTED", 503, message)


def obstacle(world: World, wanted: list[Instance]) -> OperationError | None:
    """Why these VMs cannot start now."""
    first = wanted[0]
    if not first.machine_type.family:
        return None
    condition = world.conditions.zones.get(first.zone, "normal")
    if condition == "none" and world.conditions.disguised_stockouts:
        condition = "internal"
    short_reservation = "The specified reservation does not have available resources for the request."
    return over_quota(world, wanted) or {
        "none": stockout(f"projects/{first.project}/zones/{first.zone}"),
        "internal": OperationError(
            "INTERNAL_ERROR", 503, "Internal error. Please try again or contact Google Support."
        ),
        "small-reservation": OperationError("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", 503, short_reservation),
        "preempting": OperationError("UNSUPPORTED_OPERATION", 400, "Instance failed to start due to preemption."),
    }.get(condition)
