"""The part of `max_lifetime` that Google enforces itself, which holds even if the workers hang."""

from provision.catalog.backends import COMPUTE_ENGINE
from provision.spec.model import Spec

_SHORTEST_SECONDS = 30
_LONGEST_SECONDS = 120 * 24 * 3600


def for_order(spec: Spec, seconds: float) -> float | None:
    """What Google is asked to enforce on a new slice that has this long to live, or None where it cannot."""
    if not seconds or spec.accelerator is None:
        return None
    if spec.tier == "flex-start":
        return seconds
    if spec.chosen_backend != COMPUTE_ENGINE or not _SHORTEST_SECONDS <= seconds <= _LONGEST_SECONDS:
        return None
    # A managed group takes a lifetime only if it is on-demand or flex-start.
    if spec.tier == "on-demand" or (spec.tier == "spot" and not spec.accelerator.is_pod):
        return seconds
    return None
