"""Find the slice behind a name, and decide whether this user may change it."""

import dataclasses
import time

from provision.cloud.client import Cloud
from provision.cloud.failures import CloudError, Kind
from provision.cloud.group import Group, groups_in
from provision.cloud.model import Inventory
from provision.context.ref import SliceRef
from provision.errors import BadInput, SliceLost, nearest
from provision.slices import entrants, numbering, ownership, unseen
from provision.spec.names import local_user, tidy_name
from provision.state import usage
from provision.text import format_duration


def ref_of(cloud: Cloud, group: Group) -> SliceRef:
    return SliceRef(group.name, local=cloud.config.local, bound_zone=group.zone, bound_backend=group.backend)


def recognised(cloud: Cloud, inventory: Inventory) -> list[Group]:
    """Every group, with ours marked as ours even where Google shows no labels."""
    return [ownership.recognise(cloud, group) for group in groups_in(inventory)]


def unlisted(ref: SliceRef, zones: list[str]) -> CloudError:
    message = f"Google cannot list {', '.join(zones)} just now, so it is unknown whether {ref.title} is there"
    return CloudError(Kind.ZONE_UNLISTED, message, "try again in a few minutes")


def same_name_slices(
    cloud: Cloud, ref: SliceRef, inventory: Inventory, zones_that_matter: list[str] | None
) -> list[Group]:
    """Every group of this name. Finding none counts only if the zones that matter (None: all) have answered."""
    unseen.require_bound(ref, inventory)
    named = [group for group in groups_in(inventory) if group.name == ref.name]
    found = [numbering.as_learnt(ownership.recognise(cloud, group)) for group in named]
    if not found and ref.bound_backend is None:
        unseen.raise_passing_failure(inventory)
    silent = [zone for zone in inventory.unreachable if zones_that_matter is None or zone in zones_that_matter]
    if silent and not found:
        raise unlisted(ref, silent)
    return found


def for_up(cloud: Cloud, ref: SliceRef, inventory: Inventory, zones: list[str] | None) -> Group | None:
    """A name may move to the other API while its own is out of sight, unless a slice may still be there."""
    if ref.bound_zone and ref.bound_backend in inventory.unseen:
        is_off = ref.bound_backend not in unseen.hidden(inventory)
        if is_off or not ownership.has_receipt(cloud, ref.name, ref.bound_zone):
            ref = dataclasses.replace(ref, bound_backend=None)
    return choose(ref, same_name_slices(cloud, ref, inventory, zones))


def choose(ref: SliceRef, found: list[Group]) -> Group | None:
    found = entrants.without_losers(found, ref.bound_zone)
    if len({group.zone for group in found}) > 1:
        narrowed = [group for group in found if group.zone in ref.zones]
        if len({group.zone for group in narrowed}) != 1:
            listed = "".join(
                f"\n  - {group.zone}: {group.first.type}, {group.shown_state}, owner {group.owner or 'unknown'}"
                for group in found
            )
            raise BadInput(f"{len(found)} slices are named {ref.title}:{listed}", hint="choose one with --zone")
        found = narrowed
    if len({group.backend for group in found}) > 1:
        found = _on_one_backend(ref, found)
    return found[0] if found else None


def _on_one_backend(ref: SliceRef, found: list[Group]) -> list[Group]:
    """One zone has the name on both APIs. The binding decides, or else which of them is tpuvm's."""
    bound = [group for group in found if group.backend == ref.bound_backend]
    chosen = bound or [group for group in found if group.managed]
    if len({group.backend for group in chosen}) == 1:
        return chosen
    listed = "".join(f"\n  - {group.backend}: {group.first.type}, {group.shown_state}" for group in found)
    message = f"{len(found)} slices in {found[0].zone} are named {ref.title}:{listed}"
    raise BadInput(message, hint="delete one of them with gcloud")


def rivals(cloud: Cloud, inventory: Inventory, group: Group) -> list[Group]:
    """The other entrants of the race that the group is in, or has won."""
    named = [one for one in recognised(cloud, inventory) if (one.name, one.owner) == (group.name, group.owner)]
    return [one for one in named if entrants.is_entrant(one) and (one.zone, one.backend) != (group.zone, group.backend)]


def find(cloud: Cloud, ref: SliceRef) -> Group | None:
    return find_in(cloud, ref, cloud.inventory())


def find_in(cloud: Cloud, ref: SliceRef, inventory: Inventory) -> Group | None:
    group = choose(ref, same_name_slices(cloud, ref, inventory, ref.zones or None))
    if group and ref.given_zones and group.zone not in ref.given_zones:
        raise BadInput(f"{ref.title} is in {group.zone}, not in {', '.join(ref.given_zones)}", hint="drop --zone")
    return group


def require(cloud: Cloud, ref: SliceRef) -> Group:
    inventory = cloud.inventory()
    if group := find_in(cloud, ref, inventory):
        return group
    guess = nearest(ref.name, [group.name for group in groups_in(inventory)])
    hint = f"did you mean {guess}?" if guess else f"`tpuvm up {ref.typed}` makes it; `tpuvm ls` lists what there is"
    gaps = "".join(f", but {unseen.describe(*gap)}" for gap in unseen.hidden(inventory).items())
    message = f"there is no slice {ref.title} in {cloud.project}{gaps}"
    if not gaps and (deadlines := _deadlines_of_vanished(cloud, ref.name)):
        message += f". The last one had {deadlines}, so it has probably deleted itself"
        hint = (
            "if `outputs` was set, the files that it saved first are there, "
            f"under tpuvm-files/{ref.name}/; `tpuvm up {ref.typed}` makes a new slice"
        )
    raise SliceLost(message, hint=hint)


def _deadlines_of_vanished(cloud: Cloud, name: str) -> str:
    """The deadlines that may have ended the name's last slice. Empty if this machine saw that slice end."""
    last = usage.latest(name)
    if last is None or (last.project, last.local) != (cloud.project, cloud.config.local):
        return ""
    if not last.marks or last.marks[-1][1] is not usage.Mark.SEEN:
        return ""
    now = time.time() - last.clock_error
    passed = []
    if last.idle_timeout and last.created + last.idle_timeout <= now:
        passed.append(f"an idle timeout of {format_duration(last.idle_timeout)}")
    if last.deadline and last.deadline <= now:
        passed.append("a `max_lifetime` that is over")
    return " and ".join(passed)


def refresh(cloud: Cloud, group: Group) -> Group | None:
    """The same name in the same zone and API, as it is now."""
    inventory = cloud.backend_of(group).inventory(group.zone)
    found = same_name_slices(cloud, ref_of(cloud, group), inventory, [group.zone])
    return found[0] if found else None


def claim(ref: SliceRef, owner: str, group: Group, verb: str, *, shared: bool) -> None:
    """Refuse to change what is not ours, or is a colleague's."""
    if not group.managed:
        raise BadInput(
            f"{ref.title} in {group.zone} was not made by tpuvm, so it is left alone",
            hint=f"`tpuvm up {ref.typed} --adopt` takes it over",
        )
    if group.owner != owner and not (shared and ref.named):
        whose = f"belongs to {group.owner}, and you are {owner}"
        if group.owner is None:
            whose = "was made by tpuvm, but Google shows no owner label and this machine has no record of making it"
        raise BadInput(
            f"{ref.title} {whose}",
            hint=f"--shared needs the slice's name too: tpuvm {verb} {ref.typed} --shared"
            if shared
            else ways_past_owner(ref, verb),
        )


def ways_past_owner(ref: SliceRef, verb: str) -> str:
    joining = f"if they agree: tpuvm {verb} {ref.typed} --shared"
    if verb == "run":
        return f"{joining} ..."  # The user's flags and command have to follow.
    if verb != "up":
        return joining
    own = tidy_name(f"{ref.name[:30]}-{local_user()}")
    # A name that came from a committed config is theirs in every later command too.
    how = f"tpuvm up {ref.typed.replace(ref.name, own, 1)}" if ref.named else f"export TPUVM_NAME={own}"
    return f"{joining}\nfor a slice of your own: {how}"
