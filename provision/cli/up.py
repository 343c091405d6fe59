from typing import TYPE_CHECKING

import click

from provision.cli.flag_groups import COMMON, OTHER, WithHeadings, heading
from provision.cli.options import (
    json_option,
    name_argument,
    next_command,
    setting,
    shared_option,
    with_context,
    yes_option,
)
from provision.cli.output.console import dollars, say, show, show_json, show_table, show_text
from provision.cli.package_options import package_settings
from provision.context.context import Context
from provision.spec.arguments import parse_assignments
from provision.text import count, format_duration

if TYPE_CHECKING:
    from provision.cloud.model import Order
    from provision.operations.up.observe import Outcome


def _pairs(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [pair for value in values for pair in (value.split(",") if flag.opts == ["--labels"] else [value])]
    return parse_assignments(pairs, flag.opts[0]) or None


@click.command(
    "up", cls=WithHeadings, epilog="Example: tpuvm up lab --type v5e-8 --env jax --spot --zone europe-west4-b"
)
@name_argument
@heading(COMMON, "--zone", "--local")
@setting(
    "--type",
    "--accelerator-type",
    multiple=True,
    callback=lambda click_context, flag, types: ",".join(types) if types else None,
    metavar="TYPE",
    help="Accelerator type, such as v3-8, or any of a,b.",
)
@setting("--env", metavar="ENV", help="Environment, such as pt-2.x, jax or tf-2.x.")
@setting("--spot/--no-spot", help="Spot capacity.")
@setting("--outputs", metavar="PLACE", help="gs://... or a shared folder that outlives the slice.")
@setting("--idle-timeout", metavar="TIME", help="The slice deletes itself after this long idle, such as 30m.")
@click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
@heading("Capacity")
@setting("--wait", metavar="TIME", help="Keep trying for capacity this long, such as 6h.")
@setting("--queued/--no-queued", help="Ask through a queued resource.")
@setting("--race/--no-race", help="Wait in all zones at once, and keep the first slice.")
@setting("--flex-start/--no-flex-start", help="Flex-start capacity, which runs for --max-lifetime.")
@setting("--reserved/--no-reserved", help="Capacity from a reservation.")
@setting("--reservation", metavar="NAME", help="Capacity from this reservation.")
@setting("--preemptible/--no-preemptible", help="Preemptible capacity.")
@heading("Spending limits")
@setting("--max-lifetime", metavar="TIME", help="The slice deletes itself after this long, such as 12h.")
@setting("--budget", metavar="DOLLARS", help="The slice deletes itself when its estimated cost reaches this.")
@setting("--cross-region", metavar="MODE", help="If a bucket is in another region: warn, refuse or allow.")
@heading("Code and packages")
@setting("--workdir", metavar="FOLDER", help="The folder to sync.")
@setting(
    "--var", key="variables", multiple=True, callback=_pairs, metavar="K=V", help="A variable for jobs and shells."
)
@package_settings
@setting("--image", metavar="IMAGE", help="Restore this image in place of installing.")
@click.option("--rebuild", is_flag=True, help="Install the environment again, dropping what was added by hand.")
@heading("Machine")
@setting("--topology", metavar="SHAPE", help="The shape of the chips, such as 4x4x8.")
@setting("--hosts", metavar="N", help="2 makes a v6e-8 of two 4-chip hosts, on Compute Engine.")
@setting("--slices", metavar="N", help="Make a multislice group of N.")
@setting("--runtime-version", "--version", metavar="NAME", help="Google's system image.")
@setting("--backend", metavar="API", help="tpu-api or compute-engine. Default: the type decides.")
@setting("--boot-disk-size", metavar="SIZE", help="On Compute Engine, each worker's boot disk, such as 200GB.")
@setting("--boot-image", metavar="IMAGE", help="On Compute Engine, the image or image family to boot.")
@setting("--secure-boot/--no-secure-boot", help="A Shielded VM with Secure Boot.")
@setting("--service-account", metavar="EMAIL", help="The workers' service account.")
@setting("--scopes", multiple=True, metavar="SCOPES", help="Its OAuth scopes.")
@setting("--labels", multiple=True, callback=_pairs, metavar="K=V,...", help="Labels for a new slice.")
@heading("Network and SSH")
@setting("--network", metavar="NAME", help="Network.")
@setting("--subnetwork", metavar="NAME", help="Subnetwork.")
@setting("--internal-ips/--no-internal-ips", help="No external addresses.")
@setting("--tunnel-through-iap/--no-tunnel-through-iap", help="Connect through Identity-Aware Proxy.")
@setting("--jump-host", metavar="HOST", help="Connect through this host.")
@setting("--host-keys", metavar="MODE", help="How SSH host keys are checked: auto, required or first-use.")
@setting("--ssh-sources", multiple=True, metavar="RANGES", help="Who may connect with SSH.")
@setting("--tags", multiple=True, metavar="TAGS", help="Network tags for a new slice.")
@heading("Overriding checks")
@click.option("--adopt", is_flag=True, help="Take over a slice that tpuvm did not make.")
@click.option(
    "--force", is_flag=True, help="Continue with an unsuitable runtime or environment, or an unenforceable deadline."
)
@heading(OTHER)
@shared_option
@yes_option
@json_option
@with_context()
def command(ctx: Context, as_json: bool, **options: bool) -> None:
    """Create the slice, or bring it in line with the config, and prove that it works."""
    from provision.operations.up.apply import up
    from provision.operations.up.inputs import Options

    outcome = up(ctx, Options(**options))
    for line in outcome.report.lines() if outcome.report else ():
        say(line, "Warning:", "yellow")
    if as_json:
        show_json(_as_data(ctx, outcome, options["dry_run"]))
    elif options["dry_run"]:
        _show_plan(ctx, outcome)
    else:
        _show_result(ctx, outcome)


def _as_data(ctx: Context, outcome: "Outcome", dry_run: bool) -> dict[str, object]:
    from provision.operations.status import detail

    inputs, env = outcome.inputs, outcome.inputs.blueprint.lock.environment.name
    planned = {
        "name": ctx.name,
        "zone": outcome.zone,
        "type": inputs.accelerator.name,
        "state": "MISSING",
        "local": ctx.local,
        "backend": inputs.spec.chosen_backend,
        "backend_state": None,
        "tier": inputs.spec.tier,
        "reservation": inputs.spec.reservation,
        "boot_disk_gb": inputs.boot_disk_gb,
        "runtime_version": inputs.runtime_version,
        "env": env,
        "workers": [],
    }
    described = detail(outcome.group, env, outcome.enforcement, local=ctx.local) if outcome.group else planned
    data = {**described, "changes": outcome.changes, "buckets": [one.as_data() for one in outcome.readings]}
    if dry_run:
        planned_deadlines = {key: getattr(outcome.deadlines, key) or None for key in ("idle_timeout", "max_lifetime")}
        deadlines: dict[str, object] = {**planned_deadlines, "enforced": None, "not_enforced": [], "problems": []}
        variables, choices = inputs.job_variables(outcome.zone), [_choice_data(order) for order in outcome.orders]
        return {**data, "deadlines": deadlines, "variables": variables, "choices": choices}
    return {**data, "check": outcome.report.as_data() if outcome.report else None, "left_out": outcome.left_out}


def _choice_data(order: "Order") -> dict[str, object]:
    return {
        "type": order.accelerator.name,
        "zone": order.zone,
        "tier": order.tier,
        "backend": order.backend,
        "hosts": order.accelerator.workers,
        "hourly_price": order.hourly_price,
    }


def _show_plan(ctx: Context, outcome: "Outcome") -> None:
    from provision.catalog.accelerators import hardware_data
    from provision.slices.choices import kind_of
    from provision.slices.cost import format_price

    inputs = outcome.inputs
    show_text(f"For {ctx.title}, `up` would:" if outcome.changes else f"For {ctx.title}, `up` would change nothing.")
    for change in outcome.changes:
        show_text(f"  {change}")
    if outcome.orders and (ctx.spec.any_of or ctx.spec.race):
        show(f"It would ask for these, {'all at once' if ctx.spec.race else 'in this order'}:")
        rows = []
        for order in outcome.orders:
            hourly = f"{dollars(order.hourly_price)} an hour" if order.hourly_price else "price unknown"
            rows.append((kind_of(order), order.zone, order.backend, hourly))
        show_table(rows, indent="  ")
        show_text(f"Prices are estimates from {hardware_data()['prices_dated']}, and spot prices move.")
    elif outcome.group is None:
        price = inputs.accelerator.hourly_price(outcome.zone, inputs.spec.tier)
        cost = format_price(price and price * inputs.spec.slices, inputs.spec.tier)
        disk = f" on a boot disk of {inputs.boot_disk_gb} GB" if inputs.boot_disk_gb else ""
        show_text(f"It would run {inputs.runtime_version}{disk}, {cost}.")
        if outcome.google_lifetime:
            show_text(f"Google itself would delete it after {format_duration(outcome.google_lifetime)}.")
    if outcome.deadlines:
        show_text(f"It would delete itself {outcome.deadlines.describe(ctx.clock.now())}.")


def _fate_of_files(outcome: "Outcome") -> str:
    """What becomes of the files on workers when the slice deletes itself."""
    if outcome.files_saved_to and outcome.inputs.tree:
        return f"those written in ~/{outcome.inputs.tree.folder} are first copied to {outcome.files_saved_to}"
    if outcome.files_saved_to:
        return "they go with the slice, so save results under $TPUVM_OUTPUTS"
    return "they go with the slice, as no `outputs` outlives it; set it to a bucket to keep them"


def _show_result(ctx: Context, outcome: "Outcome") -> None:
    from provision.slices.cost import format_price
    from provision.slices.deadlines import Deadlines

    group, inputs = outcome.group, outcome.inputs
    assert group
    environment, devices = inputs.blueprint.lock.environment, inputs.accelerator.devices * group.count
    multislice = f"{group.count} x " if group.count > 1 else ""
    hardware = f"{multislice}{group.first.type} ({group.first.tier}) in {group.zone}"
    rows = [
        ("slice", f"{hardware}: {count(len(group.workers), 'worker')}, {count(devices, 'device')}"),
        ("environment", f"{environment.name}, Python {environment.python}, on {group.first.runtime_version}"),
        (
            "code",
            f"~/{inputs.tree.folder}" if inputs.tree else "none is synced; --workdir names a folder to sync",
        ),
    ]
    if outcome.report:
        rows.append(("check", outcome.report.summary or "busy, not checked"))
        if outcome.report.process_0_worker:  # It goes without saying where that is worker 0.
            rows.append(("process 0", f"JAX's process 0 is on worker {outcome.report.process_0_worker}"))
    if outcome.platform != "tpu":
        rows.append(("devices", f"{outcome.platform.upper()} devices stand in for the TPU's"))
    if outcome.left_out:
        rows.append(("left out", f"{', '.join(outcome.left_out)}: a CPU worker never loads it"))
    free = "free here; on Google " if ctx.local else ""
    rows.append(("cost", free + format_price(group.hourly_price, group.first.tier)))
    if outcome.enforcement:
        asked = Deadlines.anchored(group.first)
        if enforced := outcome.enforcement.applied_to(asked):
            rows.append(("deletes itself", enforced.describe(ctx.clock.now())))
            rows.append(("files", _fate_of_files(outcome)))
        if unenforced := outcome.enforcement.unenforced(asked):
            rows.append(("not enforced", f"{' and '.join(unenforced)}: see the warning above"))
    show(f"\n{ctx.title} is ready." + ("" if outcome.changes else " No changes."))
    show_table(rows, indent="  ")
    show("\nNext:")
    steps = [
        (
            f"{next_command(ctx, 'run')} -- python train.py",
            "sync your edits, and run" if inputs.tree else "run a command",
        ),
        (next_command(ctx, "ssh"), "open a shell"),
        (next_command(ctx, "down"), "delete it" if ctx.local else "delete it, and end the bill")
        if group.owner == ctx.owner
        else (f"{next_command(ctx, 'sync')} --revoke", f"take your secrets off {group.owner}'s slice"),
    ]
    show_table(steps, indent="  ")
