"""Boot, shut down, halt and wipe local machines."""

import asyncio
import contextlib
import os
import secrets
import signal
import time

from . import metadata
from .machines import Machine
from .processes import end_processes, find_processes, is_running, send_signal
from .refusals import Json
from .removal import remove_tree
from .sshd import listen
from .world import Host, Node, World, free_port

_LONGEST_TURN_SECONDS = 300  # A startup script may never end, and must not hold up the others.


async def boot(world: World, node: Node, coordinator_port: int = 0) -> None:
    """Make the node READY. As on Google, that says nothing about sshd or the host keys: they come later."""
    if not node.machines:
        _build(world, node, coordinator_port or free_port())
    endpoints: list[Json] = []
    for machine in node.machines:
        endpoints.append({"ipAddress": machine.internal_ip, "port": 8470})
        if node.body["networkConfig"].get("enableExternalIps"):
            machine.external_ip = world.next_addresses()[1]  # An ephemeral address does not outlast a stop.
            endpoints[-1]["accessConfig"] = {"externalIp": machine.external_ip}
    for machine in node.machines:
        start_services(world, node, machine)
    await pass_boot_lead(world)
    node.body.update(state="READY", networkEndpoints=endpoints)


async def pass_boot_lead(world: World) -> None:
    """The condition is read again and again, so that shortening it releases a slice that is booting."""
    started = time.monotonic()
    while (left := started + world.conditions.boot_lead - time.monotonic()) > 0:
        await asyncio.sleep(min(left, 0.05))


def slice_variables(world: World, devices_per_worker: int, coordinator_port: int) -> dict[str, str]:
    """What all the workers of one slice declare."""
    return {
        "JAX_NUM_CPU_DEVICES": str(devices_per_worker),
        "CPU_NUM_DEVICES": str(devices_per_worker),
        "TPUVM_COORDINATOR_PORT": str(coordinator_port),
        **{f"TPUVM_{service}_PORT": str(free_port()) for service in ("RAY", "DASHBOARD")},
        "TPUVM_WATCHDOG_PORT": str(world.watchdog_port),
        "TPUVM_WATCHDOG_GRACE": "30",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"http://127.0.0.1:{world.port}/",
        **{f"GCE_METADATA_{part}": f"127.0.0.1:{world.port}" for part in ("IP", "ROOT")},
        "UV_CACHE_DIR": str(world.folder / "cache"),
    }


def new_machine(world: World, folder: str, hostname: str, device_files: list[str], shared: dict[str, str]) -> Machine:
    secret = secrets.token_hex(16)
    own = {
        "GCE_METADATA_HOST": f"127.0.0.1:{world.port}{metadata.PREFIX}{secret}",
        "TPU_RUNTIME_METRICS_PORTS": str(free_port()),
        # The path is short enough for Ray's sockets.
        "RAY_TMPDIR": f"/proc/{os.getpid()}/cwd/vm/{folder}",
    }
    return Machine(
        secret=secret,
        root=world.folder / "vm" / folder,
        hostname=hostname,
        internal_ip=world.next_addresses()[0],
        ssh_port=world.ssh_port,
        device_files=device_files,
        declared={**shared, **own},
        overrides=dict(world.conditions.worker_variables),
    )


def _build(world: World, node: Node, coordinator_port: int) -> None:
    variables = slice_variables(world, node.hardware.devices_per_worker, coordinator_port)
    device_files = node.hardware.device_files(node.body["runtimeVersion"])
    node_id = f"{int(node.body['id']):016x}"[-8:]
    for index in range(node.hardware.workers):
        machine = new_machine(world, f"{node_id}/{index}", f"t1v-n-{node_id}-w-{index}", device_files, variables)
        machine.install()
        node.machines.append(machine)


def start_services(world: World, host: Host, machine: Machine) -> None:
    async def run_startup_script() -> None:
        if script := host.metadata.get("startup-script"):
            async with world.startup_turns:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(machine.run_at_boot(script), _LONGEST_TURN_SECONDS)

    async def services() -> None:
        await world.step()
        startup = world.spawn(run_startup_script())  # As on Google, sshd does not wait for the script.
        try:
            async with listen(world, host, machine):
                await world.step()
                machine.published_key = machine.public_host_key()
                await asyncio.Event().wait()
        finally:
            startup.cancel()

    machine.shutdown = None
    if not world.conditions.external_workers:
        machine.services = world.spawn(services())


def preempt(world: World, node: Node) -> None:
    """Set the metadata key, shut the workers down, and then remove them."""
    for machine in node.machines:
        machine.preempted = world.conditions.preempted_key
    shut_down(world, node.machines, notice=world.conditions.preemption_notice)
    world.spawn(destroy(node))


def shut_down(world: World, machines: list[Machine], *, notice: float = 0) -> None:
    """Begin an orderly power-off. Whatever else would end these machines waits for it."""
    running = [machine for machine in machines if not machine.shutdown]
    shutdown = world.spawn(_power_off(running, notice=notice, grace=world.conditions.shutdown_grace))
    for machine in running:
        machine.shutdown = shutdown


async def _power_off(machines: list[Machine], *, notice: float, grace: float) -> None:
    await asyncio.sleep(notice)
    if grace:
        deadline = time.monotonic() + grace
        pids: list[int] = []
        for machine in machines:
            pids += await asyncio.to_thread(find_processes, machine.root, set(machine.process_groups))
        # systemd stops a login's scope with these three, sent to every process in it.
        for number in (signal.SIGTERM, signal.SIGCONT, signal.SIGHUP):
            send_signal(pids, number)
        await _stop_services(machines)
        while pids and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            pids = [pid for pid in pids if is_running(pid)]
    await _cut_power(machines)


async def _stop_services(machines: list[Machine]) -> None:
    running = [machine.services for machine in machines if machine.services]
    for services in running:
        services.cancel()
    await asyncio.gather(*running, return_exceptions=True)


async def _cut_power(machines: list[Machine]) -> None:
    await _stop_services(machines)
    for machine in machines:
        await asyncio.to_thread(end_processes, machine.root, set(machine.process_groups))


async def _await_shutdown(machines: list[Machine]) -> None:
    if shutdowns := {machine.shutdown for machine in machines if machine.shutdown}:
        await asyncio.wait(shutdowns)


async def halt(machines: list[Machine]) -> None:
    await _await_shutdown(machines)
    await _cut_power(machines)


async def destroy(host: Host) -> None:
    # Until its shutdown is over, a worker still has its metadata server and its token.
    await _await_shutdown(host.machines)
    machines, host.machines = host.machines, []
    await halt(machines)
    if machines:
        await asyncio.to_thread(remove_tree, machines[0].root.parent)


async def reboot(world: World, host: Host, machines: list[Machine]) -> None:
    await halt(machines)
    for machine in machines:
        start_services(world, host, machine)


async def wipe(world: World, host: Host, machine: Machine) -> None:
    """Give a worker a fresh boot disk and a new host key, as maintenance can."""
    await halt([machine])
    await asyncio.to_thread(remove_tree, machine.root)
    machine.install()
    start_services(world, host, machine)
