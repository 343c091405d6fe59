"""`doctor` before there is a slice: would `up` get one, and get through to it? Nothing is changed."""

import shutil
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from provision.catalog.accelerators import AcceleratorType
from provision.catalog.runtimes import choose_runtime, runtime_misfit
from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import network_path
from provision.doctor import knowledge
from provision.doctor.findings import Finding
from provision.errors import TpuvmError
from provision.events import name_duration
from provision.lifecycle import addressing, down, groups, orders
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.identity import Identity, owner_of
from provision.lifecycle.networking import if_permitted
from provision.lifecycle.orders import Wanted
from provision.lifecycle.rules import Needs, blockers, gcloud_command, plan_rules
from provision.lifecycle.target import Target
from provision.spec.definitions import find_environment

_ROLES = {
    "roles/tpu.admin": ("error", [f"tpu.nodes.{verb}" for verb in ("create", "delete", "get", "list", "update")]),
    "roles/iam.serviceAccountUser": ("warning", ["iam.serviceAccounts.actAs"]),  # it may be held on the account alone
    "roles/compute.viewer": ("warning", ["compute.firewalls.list", "compute.networks.get", "compute.projects.get"]),
    "roles/compute.securityAdmin": ("info", ["compute.firewalls.create"]),
}  # fmt: skip
_IDS = {Kind.SIGNED_OUT: "credentials", Kind.API_DISABLED: "api-disabled", Kind.FORBIDDEN: "permission-missing"}
_FORGOTTEN = timedelta(days=3)


def _failed(finding_id: str, error: TpuvmError) -> Finding:
    chosen = _IDS.get(error.kind, "cloud-error") if isinstance(error, CloudError) else finding_id
    return Finding(chosen, "error", None, error.message, error.hint or "mend that, and run tpuvm doctor again")


def local_tools(target: Target) -> Iterator[Finding]:
    needed = {"ssh": "openssh-client", "ssh-keygen": "openssh-client", "git": "git"}
    for program in (name for name in needed if not shutil.which(name)):
        fix = f"sudo apt install {needed[program]} (on macOS: xcode-select --install)"
        yield Finding("tool-missing", "error", None, f"`{program}` is not on the PATH", fix)
    try:
        addressing.require_tunnel_tools(target)
    except TpuvmError as error:
        yield _failed("tool-missing", error)


def access(target: Target) -> Iterator[Finding]:
    """Without these nothing else can be looked at."""
    from provision.cloud.credentials import find_caller

    steps: list[tuple[str, Callable[[], object]]] = [("project", lambda: target.cloud)]
    steps.insert(0, ("credentials", (lambda: target.cloud.caller) if target.spec.project else find_caller))
    faults = [finding for finding_id, step in steps for finding in _trying(finding_id, step)]
    yield from faults or _trying("cloud-error", target.cloud.tpu.inventory)


def _trying(finding_id: str, step: Callable[[], object]) -> Iterator[Finding]:
    try:
        step()
    except TpuvmError as error:
        yield _failed(finding_id, error)


def _grant(target: Target, role: str) -> str:
    account = target.cloud.caller.account or "YOUR-ACCOUNT"
    member = f"{'serviceAccount' if account.endswith('gserviceaccount.com') else 'user'}:{account}"
    return f"gcloud projects add-iam-policy-binding {target.cloud.project} --member {member} --role {role}"


def permissions(target: Target) -> Iterator[Finding]:
    roles = dict(_ROLES)
    if target.spec.tunnel_through_iap:
        roles["roles/iap.tunnelResourceAccessor"] = "error", ["iap.tunnelInstances.accessViaIAP"]
    lacking = target.cloud.compute.lacking([name for _, names in roles.values() for name in names])
    if lacking is None:
        fix = f"gcloud services enable cloudresourcemanager.googleapis.com --project {target.cloud.project}"
        yield Finding("permissions-unknown", "info", None, "your permissions could not be listed", fix)
    for role, (severity, names) in roles.items():
        if missing := [name for name in names if name in (lacking or [])]:
            yield Finding("permission-missing", severity, None, f"you lack {', '.join(missing)}", _grant(target, role))


def os_login(target: Target, metadata: dict[str, str]) -> Iterator[Finding]:
    try:
        login = addressing.find_login(target, metadata, register=False)
    except TpuvmError as error:
        yield knowledge.finding("ssh-key-rejected", target.name, None, error.message, fix=error.hint)
        return
    if login.through_os_login and target.cloud.compute.lacking(["compute.instances.osAdminLogin"]):
        message = "OS Login is on, and you lack compute.instances.osAdminLogin: workers refuse you, or give no sudo"
        fix = _grant(target, "roles/compute.osAdminLogin")
        yield knowledge.finding("ssh-key-rejected", target.name, None, message, "warning", fix)
    elif login.key_was_missing:
        message = "OS Login is on, so keys in metadata are refused, and tpuvm's key is not in your profile yet"
        yield knowledge.finding("ssh-key-rejected", target.name, None, message, "info", f"tpuvm up {target.typed}")


def leftovers(target: Target) -> Iterator[Finding]:
    for group in groups.groups_in(target.cloud.tpu.inventory()):
        mine, age = group.managed and group.owner == owner_of(target), datetime.now(UTC) - group.created
        if group.dead and group.name != target.name:
            kind, name = ("queued-resources", group.request.name) if group.request else ("tpu-vm", group.name)
            fix = "tpuvm gc --yes" if mine else f"gcloud compute tpus {kind} delete {name} --zone {group.zone}"
            message = (
                f"{name} in {group.zone} is {group.state}, and {'holds quota' if group.request else 'keeps its name'}"
            )
            yield knowledge.finding("preempted-leftover", target.name, None, message, "warning", fix)
        elif mine and group.billed and age > _FORGOTTEN and not Deadlines.of(group.first):
            message = (
                f"{group.name} in {group.zone} was made {name_duration(age.total_seconds())} ago, and has no deadline"
            )
            yield knowledge.finding("leaked-resource", group.name, None, message, "info")
    doomed = down.garbage(target, shared=False)
    kept_by_dead = tuple(Identity(target.cloud.project, group.zone, group.name).tag for group in doomed.groups)
    for rule in (rule for rule in doomed.rules if not rule.name.startswith(kept_by_dead)):
        message = f"the firewall rule {rule.name} has outlived its slice"
        yield knowledge.finding("leaked-resource", target.name, None, message, fix="tpuvm gc --yes")


def firewall(target: Target, needs: Needs, exists: bool) -> Iterator[Finding]:
    """A rule that is only missing is no fault before there is a slice, if `up` may add it."""
    rules = if_permitted(None, target.cloud.compute.rules, needs.network.split("/")[1])
    here = [rule for rule in rules or [] if rule.network == needs.network]
    for purpose in needs.flows() if rules is not None else ():
        if (denying := blockers(needs, purpose, here)) is None:
            continue
        may_add = not target.cloud.compute.lacking(["compute.firewalls.create"])
        what = "traffic between the workers" if purpose == "internal" else "SSH"
        why = f"the rule {denying[0].name} denies {what}" if denying else f"no firewall rule admits {what}"
        ours = [rule for rule in plan_rules(needs, here).put if rule.name == needs.identity.rule_name(purpose)]
        fix = f"tpuvm up {target.typed}{' --yes' * bool(denying)}" if may_add or not ours else gcloud_command(ours[0])
        severity = "error" if exists or denying or not may_add else "warning"
        kind = "workers-unreachable" if purpose == "internal" else "ssh-unreachable"
        yield knowledge.finding(
            kind, target.name, None, f"on the network {needs.network.split('/')[-1]}, {why}", severity, fix
        )


def packages_route(target: Target, network: str, zone: str) -> Iterator[Finding]:
    if not if_permitted(True, target.cloud.compute.has_nat, network, zone):
        where = f"--region {zone.rpartition('-')[0]} --project {network.split('/')[1]}"
        yield Finding(
            "no-route-to-packages", "warning" if target.spec.image else "error", None,
            f"workers in {zone} have no external address and no Cloud NAT, so pip and apt cannot work",
            f"gcloud compute routers create tpu-nat --network {network.split('/')[-1]} {where} && "
            "gcloud compute routers nats create tpu-nat --router tpu-nat --auto-allocate-nat-external-ips "
            f"--nat-all-subnet-ip-ranges {where}",
        )  # fmt: skip


def _offered(target: Target, accelerator: AcceleratorType, zone: str) -> bool:
    try:
        return target.cloud.tpu.offers(zone, accelerator.name)
    except CloudError as error:
        return error.kind not in (Kind.CLOSED_ZONE, Kind.NO_TYPE)


def placement(target: Target) -> Iterator[Finding]:
    """The type, the zones, the network and the disks, as `up` would check them."""
    spec, compute, project = target.spec, target.cloud.compute, target.cloud.project
    network = network_path(spec.network, project)
    if not if_permitted(True, compute.network_exists, network):
        fix = f"gcloud compute networks create {network.split('/')[-1]} --project {network.split('/')[1]}"
        yield Finding("network-missing", "error", None, f"there is no network {network}", fix)
        return
    if (accelerator := spec.accelerator) is None:
        yield Finding(
            "type-not-set", "info", None, "no type is set, so no zone was looked at", "add --type, such as v3-8"
        )
        needs = Needs(Identity(project, "-", target.name), network, frozenset(), ("10.128.0.0/9",), False)
        yield from firewall(target, needs, exists=False)
        return
    environment = find_environment(spec.env, accelerator)
    runtime = spec.runtime_version or choose_runtime(accelerator, environment)
    if misfit := runtime_misfit(runtime, accelerator, environment):
        yield knowledge.finding(
            "wrong-runtime-version", target.name, None, misfit, fix="take runtime_version out of the config"
        )
    wanted = Wanted(spec, accelerator, runtime, "tpuvm", Deadlines())
    zones = orders.candidate_zones(wanted)
    offered = [zone for zone in zones if _offered(target, accelerator, zone)]
    for zone in (zone for zone in zones if zone not in offered):
        message, fix = (
            f"{zone} does not offer you {accelerator.name}",
            f"tpuvm types {accelerator.name} lists its zones",
        )
        yield Finding("type-not-in-zone", "warning" if offered else "error", None, message, fix)
    for zone in offered:
        yield from _in_zone(target, wanted, network, zone, zone == offered[0])


def _in_zone(target: Target, wanted: Wanted, network: str, zone: str, is_first: bool) -> Iterator[Finding]:
    try:
        if lacking := orders.check_disks(target, wanted, zone):
            raise TpuvmError(f"{zone} has no disk {lacking}", hint=f"gcloud compute disks list --filter name={lacking}")
    except TpuvmError as error:
        yield knowledge.finding("data-disk-attach", target.name, None, error.message, fix=error.hint)
        return
    try:
        ((order, needs),) = orders.prepare(target, wanted, [zone])
    except TpuvmError as error:
        fix = f"gcloud compute networks subnets list --network {network.split('/')[-1]}; then set `subnetwork`"
        yield Finding("subnet-missing", "error", None, error.message.splitlines()[-1].lstrip(" -"), fix)
        return
    if is_first:
        yield from firewall(target, needs, exists=False)
    if not order.external_ips:
        yield from packages_route(target, network, zone)
