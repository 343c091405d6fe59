"""What stands behind a name: one slice, or a queued request with its slices."""

from dataclasses import dataclass
from datetime import UTC, datetime

from provision.catalog.accelerators import AcceleratorType, all_types
from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import DEAD_REQUEST_STATES, DEAD_STATES, Inventory, QueuedRequest, Slice, Worker
from provision.context.target import Target
from provision.errors import BadInput, SliceLost, nearest
from provision.slices import ownership
from provision.slices.labels import MANAGED, OWNER_LABEL, owner_of
from provision.spec.names import local_user, tidy_name


@dataclass(frozen=True)
class Group:
    name: str
    zone: str
    slices: list[Slice]
    request: QueuedRequest | None = None
    metadata_hidden: bool = False  # Google does not show it and we have no copy, so it must not be replaced

    @property
    def asked_for(self) -> list[Slice]:
        return self.request.slices if self.request else []

    @property
    def first(self) -> Slice:
        """As it is, or as it was asked for if it does not exist."""
        return next(iter([*self.slices, *self.asked_for]), Slice(self.name, self.zone, "unknown", ""))

    @property
    def count(self) -> int:
        return max(len(self.slices), len(self.asked_for))

    @property
    def accelerator(self) -> AcceleratorType | None:
        return all_types().get(self.first.type)

    @property
    def preemptible(self) -> bool:
        return self.first.tier in ("spot", "preemptible")

    @property
    def managed(self) -> bool:
        return MANAGED.items() <= self.first.labels.items()

    @property
    def owner(self) -> str | None:
        return self.first.labels.get(OWNER_LABEL)

    @property
    def state(self) -> str:
        if self.request and self.request.state != "ACTIVE":
            return self.request.state
        states = [one.state for one in self.slices]
        if dead := [state for state in states if state in DEAD_STATES]:
            return dead[0]
        return next(
            (state for state in states if state != "READY"), "READY" if len(states) == self.count else "CREATING"
        )

    @property
    def dead(self) -> bool:
        return self.state in (*DEAD_STATES, *DEAD_REQUEST_STATES)

    @property
    def billed(self) -> bool:
        return any(one.state not in (*DEAD_STATES, "STOPPED", "CREATING") for one in self.slices)

    @property
    def workers(self) -> list[Worker]:
        return [worker for one in self.slices for worker in one.workers]

    @property
    def created(self) -> datetime:
        return (self.request.created if self.request else None) or self.first.created or datetime.now(UTC)

    @property
    def hourly_price(self) -> float | None:
        price = self.accelerator.hourly_price(self.zone, self.first.tier) if self.accelerator else None
        return price and round(price * self.count, 2)


def groups_in(inventory: Inventory) -> list[Group]:
    groups = []
    loose = {(one.zone, one.name): one for one in inventory.slices}
    for request in inventory.requests:
        places = [(request.zone, asked.name) for asked in request.slices]
        slices = [loose.pop(place) for place in places if place in loose and loose[place].request == request.name]
        # gcloud lets a request and its one node have different names, and people know the node's.
        name = request.slices[0].name if len(request.slices) == 1 else request.name
        groups.append(Group(name, request.zone, slices, request))
    groups += [Group(one.name, one.zone, [one]) for one in loose.values()]
    return sorted(groups, key=lambda group: (group.name, group.zone, group.dead))


def recognised(target: Target, inventory: Inventory) -> list[Group]:
    """Every group, with ours marked as ours even where Google shows no labels."""
    return [ownership.recognise(target, group) for group in groups_in(inventory)]


def unlisted(target: Target, zones: list[str]) -> CloudError:
    message = f"Google cannot list {', '.join(zones)} just now, so there is no telling whether {target.title} is there"
    return CloudError(Kind.ZONE_UNLISTED, message, "try again in a few minutes")


def same_name_slices(target: Target, inventory: Inventory, zones_that_matter: list[str] | None) -> list[Group]:
    """Every group of this name. Finding none counts only if the zones that matter (None: all) have answered."""
    found = [ownership.recognise(target, group) for group in groups_in(inventory) if group.name == target.name]
    silent = [zone for zone in inventory.unreachable if zones_that_matter is None or zone in zones_that_matter]
    if silent and not found:
        raise unlisted(target, silent)
    return found


def choose(target: Target, found: list[Group]) -> Group | None:
    if len({group.zone for group in found}) > 1:
        zones = target.given_zones or ([target.binding.zone] if target.binding else [])
        narrowed = [group for group in found if group.zone in zones]
        if len({group.zone for group in narrowed}) != 1:
            listed = "".join(f"\n  - {g.zone}: {g.first.type}, {g.state}, owner {g.owner or 'unknown'}" for g in found)
            raise BadInput(f"{len(found)} slices are named {target.title}:{listed}", hint="choose one with --zone")
        found = narrowed
    return found[0] if found else None


def find(target: Target) -> Group | None:
    return _find_in(target, target.cloud.tpu.inventory())


def _find_in(target: Target, inventory: Inventory) -> Group | None:
    zones = target.given_zones or ([target.binding.zone] if target.binding else None)
    group = choose(target, same_name_slices(target, inventory, zones))
    if group and target.given_zones and group.zone not in target.given_zones:
        raise BadInput(f"{target.title} is in {group.zone}, not in {', '.join(target.given_zones)}", hint="drop --zone")
    return group


def require(target: Target) -> Group:
    inventory = target.cloud.tpu.inventory()
    if group := _find_in(target, inventory):
        return group
    guess = nearest(target.name, [group.name for group in groups_in(inventory)])
    hint = f"did you mean {guess}?" if guess else f"`tpuvm up {target.typed}` makes it; `tpuvm ls` lists what there is"
    raise SliceLost(f"there is no slice {target.title} in {target.cloud.project}", hint=hint)


def refresh(target: Target, group: Group) -> Group | None:
    """The same name in the same zone, as it is now."""
    return next(iter(same_name_slices(target, target.cloud.tpu.inventory(group.zone), [group.zone])), None)


def claim(target: Target, group: Group, verb: str, shared: bool) -> None:
    """Refuse to change what is not ours, or is a colleague's."""
    if not group.managed:
        raise BadInput(
            f"{target.title} in {group.zone} was not made by tpuvm, so it is left alone",
            hint=f"`tpuvm up {target.typed} --adopt` takes it over",
        )
    if group.owner != owner_of(target) and not (shared and target.named):
        whose = f"belongs to {group.owner}, and you are {owner_of(target)}"
        if group.owner is None:
            whose = "was made by tpuvm, but Google shows no owner label and this machine has no record of making it"
        raise BadInput(
            f"{target.title} {whose}",
            hint=f"--shared needs the slice's name too: tpuvm {verb} {target.typed} --shared"
            if shared
            else ways_past_owner(target, verb),
        )


def ways_past_owner(target: Target, verb: str) -> str:
    joining = f"if they agree: tpuvm {verb} {target.typed} --shared"
    if verb != "up":
        return joining
    own = tidy_name(f"{target.name[:30]}-{local_user()}")
    # A name that came from a committed config is theirs in every later command too.
    how = f"tpuvm up {target.typed.replace(target.name, own, 1)}" if target.named else f"export TPUVM_NAME={own}"
    return f"{joining}\nfor a slice of your own: {how}"
