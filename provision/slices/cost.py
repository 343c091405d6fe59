"""What exists and what it costs, in words, for whenever a command ends early."""

from provision.catalog.accelerators import hardware_data
from provision.context.target import Target
from provision.errors import TpuvmError
from provision.slices import lookup
from provision.slices.lookup import Group


def format_price(price: float | None, tier: str = "on-demand") -> str:
    if price is None:
        return "at a price that tpuvm does not know"
    if tier in ("spot", "preemptible"):
        return f"about ${price:,.2f} an hour (rough estimate, {hardware_data()['prices_dated']}; spot prices move)"
    return f"about ${price:,.2f} an hour (estimate, {hardware_data()['prices_dated']})"


def standing(target: Target, group: Group) -> str:
    what = f"{target.title} in {group.zone} is {group.state}"
    price = format_price(group.hourly_price, group.first.tier) + (" on Google; here it is free" if target.local else "")
    if group.billed:
        return f"{what} and billed, {price}"
    if group.dead or group.state in ("STOPPED", "DELETING"):
        return f"{what} and not billed"
    return f"{what}; it is billed from when it is ready, {price}"


def what_is_left(target: Target) -> tuple[str, bool]:
    """Asks the cloud, since a call that was cut short may still have been carried out. True if anything may exist."""
    try:
        group = lookup.find(target)
    except (TpuvmError, KeyboardInterrupt):
        return f"{target.title} may exist and be billed; `tpuvm ls` will tell", True
    return (standing(target, group), True) if group else (f"there is no slice {target.title}; nothing is billed", False)
