"""What a slice will need of its project, checked before it is billed. `up` warns of these, and `doctor` lists them."""

from collections.abc import Iterator
from dataclasses import dataclass

from provision.cloud.model import Order, network_path
from provision.cloud.rights import RIGHTS
from provision.context.context import Context
from provision.slices.firewall import if_permitted

_IAP_PERMISSION = "iap.tunnelInstances.accessViaIAP"


@dataclass(frozen=True)
class Problem:
    id: str
    message: str
    fix: str


def deadline_rights(ctx: Context, backend: str | None = None) -> Iterator[Problem]:
    """Whether the workers' account could delete their slice. Nothing is said where we may not look."""
    spec, cloud = ctx.spec, ctx.cloud
    rights = RIGHTS[backend or spec.chosen_backend]
    if spec.scopes and not any(scope.rpartition("/")[2] == "cloud-platform" for scope in spec.scopes):
        message = "idle_timeout and max_lifetime cannot work: `scopes` leaves out cloud-platform"
        yield Problem("deadlines-no-scope", message, "add cloud-platform to `scopes`")
    account = spec.service_account or if_permitted(None, cloud.compute.default_service_account)
    roles = cloud.access.roles_of(account) if account else None
    if roles is None or roles & rights.roles_that_delete:
        return
    if any(not role.startswith("roles/") for role in roles):
        return  # A custom role may hold the permission. `up` tries it from a worker later.
    yield Problem(
        "deadlines-no-role",
        f"the workers' service account {account} has no role in {cloud.project} that lets it delete its slice. Unless "
        "it inherits one from a group, a folder or the organisation, idle_timeout and max_lifetime cannot work",
        f"gcloud projects add-iam-policy-binding {cloud.project} --member serviceAccount:{account} "
        f"--role {rights.admin_role}",
    )


def google_access(ctx: Context, network: str, zone: str, subnetwork: str | None) -> Iterator[Problem]:
    """Check that workers with no external address can reach Google's APIs. Cloud NAT is enough for that too."""
    compute = ctx.cloud.compute
    name = (subnetwork or network).rpartition("/")[2]
    if if_permitted(True, compute.has_google_access, network, zone, name):
        return
    if if_permitted(False, compute.has_nat, network, zone, name):
        return
    yield Problem(
        "no-google-access",
        f"workers in {zone} have no external address, and their subnet {name} has neither Private Google Access nor "
        "Cloud NAT, so idle_timeout, max_lifetime and gs:// cannot work",
        f"gcloud compute networks subnets update {name} --region {zone.rpartition('-')[0]} "
        f"--enable-private-ip-google-access --project {network.split('/')[1]}",
    )


def package_access(ctx: Context, network: str, zone: str, subnetwork: str | None) -> Iterator[Problem]:
    """Check that workers with no external address can reach a package index."""
    name = subnetwork.rpartition("/")[2] if subnetwork else None
    if if_permitted(True, ctx.cloud.compute.has_nat, network, zone, name):
        return
    where = f"--region {zone.rpartition('-')[0]} --project {network.split('/')[1]}"
    yield Problem(
        "no-route-to-packages",
        f"workers in {zone} have no external address and no Cloud NAT, so pip and apt cannot work",
        f"gcloud compute routers create tpu-nat --network {network.split('/')[-1]} {where} && "
        "gcloud compute routers nats create tpu-nat --router tpu-nat --auto-allocate-nat-external-ips "
        f"--nat-all-subnet-ip-ranges {where}",
    )


def of_new_slice(ctx: Context, candidates: list[Order], has_deadlines: bool) -> Iterator[Problem]:
    spec = ctx.spec
    if has_deadlines:
        yield from deadline_rights(ctx, candidates[0].backend)
    if spec.tunnel_through_iap and ctx.cloud.access.missing_permissions([_IAP_PERMISSION]):
        message = f"you lack {_IAP_PERMISSION} on the project, so IAP may refuse the tunnel"
        yield Problem("permission-missing", message, "ask for roles/iap.tunnelResourceAccessor")
    private_by_region: dict[str, Order] = {}
    for order in candidates:
        if not order.external_ips:
            # The warning names the zone that is tried first, where the slice is most likely to be.
            private_by_region.setdefault(order.zone.rpartition("-")[0], order)
    for order in private_by_region.values():
        network = network_path(order.network, ctx.cloud.project)
        yield from google_access(ctx, network, order.zone, order.subnetwork)
        if not spec.image:
            yield from package_access(ctx, network, order.zone, order.subnetwork)
