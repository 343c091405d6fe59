"""Make sure, while the user is still here, of what the slice will have to do without them."""

import dataclasses

from provision.environments.lockfile import digest_of
from provision.errors import TpuvmError
from provision.events import Events
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.groups import Group
from provision.lifecycle.working import Seen
from provision.spec import gcloud
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import Fleet
from provision.words import name_workers


def outputs_place(location: str, name: str) -> dict[str, str]:
    return {"location": location, "endpoint": gcloud.storage_endpoint(), "logs": f"tpuvm-logs/{name}"}


def missing_rights(fleet: Fleet, group: Group, node: str) -> str | None:
    """What to tell the user if the workers' account may not change their slice."""
    if not (refusal := fleet.call(0, "own_slice.try_rights", node=node)):
        return None
    project, account = node.split("/")[1], group.first.service_account
    return (
        f"the workers' service account may not change their slice, so it cannot end itself: {refusal}. It needs the "
        f"cloud-platform scope, and: gcloud projects add-iam-policy-binding {project} "
        f"--member serviceAccount:{account} --role roles/tpu.admin"
    )


def enforce_deadlines(fleet: Fleet, group: Group, seen: Seen, events: Events) -> None:
    deadlines = Deadlines.of(group.first)
    wanted = dataclasses.asdict(deadlines) if deadlines else None
    if lacking := [index for index, worker in seen.items() if worker["deadlines"] != wanted]:
        script = deadlines.script()
        try:
            fleet.ask("warden.install", lacking, script=script)
        except Unreachable:
            raise
        except WorkerError as error:
            where = name_workers(error.reasons)
            events.warning(f"On {where} the deadlines change only at the next boot, for want of sudo: {error.message}")
    if deadlines and not seen[0]["layers"].get("rights"):
        if problem := missing_rights(fleet, group, deadlines.nodes[0]):
            events.warning(f"idle_timeout and max_lifetime will not work: {problem}")
        else:
            fleet.call(0, "state.stamp", layers={"rights": "held"})


def check_outputs(fleet: Fleet, group: Group, location: str | None, seen: Seen, events: Events) -> None:
    if location is None or seen[0]["layers"].get("outputs") == digest_of(location):
        return
    try:
        found = fleet.call(0, "outputs.probe", place=outputs_place(location, group.name))
    except Unreachable:
        raise
    except WorkerError as error:
        grant = f"--member serviceAccount:{group.first.service_account} --role roles/storage.objectUser"
        bucket = "/".join(location.split("/")[:3])
        raise TpuvmError(
            f"outputs: workers cannot write to {location}: {error.reasons[0]}",
            hint=f"gcloud storage buckets add-iam-policy-binding {bucket} {grant}"
            if location.startswith("gs://")
            else "give a folder on storage that is mounted on every worker, or a gs:// bucket",
        ) from error
    region = group.zone.rpartition("-")[0]
    if (found.get("region") or region).lower() != region:
        events.warning(
            f"outputs: {location} is in {found['region']} and the slice in {region}; Google bills that traffic."
        )
    if found.get("lasts") is False:
        events.warning(f"outputs: {location} is on the worker's boot disk, so it goes when the slice does.")
    fleet.call(0, "state.stamp", layers={"outputs": digest_of(location)})
