"""Have a worker keep an attempt's code, settings and lock in `outputs`, for `reproduce` and `retry`."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from provision.agent.protocol.inputs import PUBLIC, KeepInputs
from provision.agent.secret_markers import map_texts, marker
from provision.context.context import Context
from provision.errors import TpuvmError
from provision.execution.ids import AttemptId
from provision.filesync.tree import Tree
from provision.job_system import sweep
from provision.job_system.model import JobSpec
from provision.location import Location, is_gcs
from provision.record import requests
from provision.record.fields import Stored
from provision.record.place import location_of
from provision.record.requests import Asked, KeptSettings
from provision.record.variables import secret_like
from provision.spec.definitions import is_definition
from provision.spec.model import Spec
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.text import format_list
from provision.workers import safeguards

_TURNED_OFF = "`keep_code` was false"
_PERSONAL = {"name", "owner", "ssh_user", "allow", "workdir", "notify"}


class Plan(Stored):
    """What only the user's machine can tell. A submission stores it."""

    settings: KeptSettings
    refusal: str | None = None  # Why the code is not to be kept.


@dataclass(frozen=True)
class Inputs:
    """All that is kept of one job, besides what its worker has."""

    plan: Plan
    job: JobSpec  # This is as it was typed, with no placeholder filled in.
    swept: Mapping[str, str] = field(default_factory=dict)
    outputs: str | None = None  # The job's own TPUVM_OUTPUTS, if it has one.


def _with_markers(variables: Mapping[str, str], swept: Collection[str] = ()) -> dict[str, str]:
    return {**variables, **{name: marker(name) for name in secret_like(variables, swept)}}


def _hidden_settings(spec: Spec) -> dict[str, str]:
    """The values of metadata and of addresses that look secret, each under the name of a variable."""
    metadata = {re.sub(r"\W|^(?=\d)", "_", key, flags=re.ASCII).upper(): value for key, value in spec.metadata.items()}
    addresses = {"TPUVM_PYTHON_MIRROR": spec.python_mirror or "", "TPUVM_GCSFUSE_URL": spec.gcsfuse_url or ""}
    return secret_like({**metadata, **addresses})


def portable_settings(spec: Spec, config: Path | None, tree: Tree | None = None) -> KeptSettings:
    """`tree` tells which playbooks are among the code. Without it, all are taken to be that lie in the workdir."""
    root = spec.workdir.resolve() if spec.workdir else None
    base = config.parent.resolve() if config and root and config.parent.resolve().is_relative_to(root) else root

    def in_code(path: Path) -> str | None:
        real = path.parent.resolve() / path.name
        return os.path.relpath(real, base) if root and real.is_relative_to(root) else None

    def anywhere(path: Path) -> str:
        is_in_home = path.is_relative_to(Path.home())
        return in_code(path) or str("~" / path.relative_to(Path.home()) if is_in_home else path)

    values = spec.model_dump(mode="json", exclude_defaults=True, exclude=_PERSONAL)
    for key in values.keys() & {"wait", "boot_timeout", "idle_timeout", "max_lifetime"}:
        values[key] = f"{values[key]:.0f}s" if values[key] else "off"  # A config takes no duration without its unit.
    if "env" in spec.model_fields_set:
        values["env"] = anywhere(Path(spec.env)) if is_definition(spec.env) else spec.env
    if isinstance(spec.requirements, Path):
        values["requirements"] = anywhere(spec.requirements)
    if spec.env_file:
        values["env_file"] = anywhere(spec.env_file)
    if spec.files:
        values["files"] = {target: anywhere(source) for target, source in spec.files.items()}
    if spec.variables:
        values["variables"] = _with_markers(spec.variables)
    markers = {value: marker(name) for name, value in _hidden_settings(spec).items() if value}
    for key in values.keys() & {"metadata", "python_mirror", "gcsfuse_url"}:
        values[key] = map_texts(lambda text: markers.get(text, text), values[key])
    if spec.is_off("compile_cache"):
        values["compile_cache"] = "off"
    paths, texts = [], {}
    for number, playbook in enumerate(spec.playbooks):
        path = in_code(playbook)
        if path is None or (tree and os.path.relpath(playbook.resolve(), root) not in tree.files):
            path = f"tpuvm-playbook-{number}.yml"
            with contextlib.suppress(OSError):
                texts[path] = playbook.read_text(errors="replace")
        paths.append(path)
    if paths:
        values["playbooks"] = paths
    return KeptSettings(values=values, base=os.path.relpath(base, root) if root and base else ".", playbooks=texts)


def _is_public(ctx: Context, spec: Spec) -> bool:
    from provision.cloud.storage import StorageApi

    address = location_of(spec)
    with contextlib.suppress(TpuvmError):  # The worker asks too.
        if address and is_gcs(address):
            location = Location.parse(address)
            return StorageApi(ctx.cloud.caller.credentials, ctx.cloud_config).is_public(
                location.bucket, location.key_prefix
            )
    return False


def plan(ctx: Context, spec: Spec, tree: Tree | None = None) -> Plan:
    refusal = None if spec.keep_code else _TURNED_OFF
    if spec.keep_code and _is_public(ctx, spec):
        refusal = PUBLIC
        ctx.events.warning(f"The code is not kept for `tpuvm reproduce`, as {PUBLIC}. `keep_code: false` hides this.")
    return Plan(settings=portable_settings(spec, ctx.settings.config_path, tree), refusal=refusal)


def asked_of(inputs: Inputs, outputs: str | None) -> Asked:
    """The values of `secrets` are not hidden in it yet. `outputs` is the setting."""
    job = inputs.job
    return Asked(
        argv=job.argv,
        variables=_with_markers({name: value for name, value in job.variables.items() if name != sweep.OUTPUTS}),
        swept=_with_markers(inputs.swept, swept=inputs.swept),
        outputs=inputs.outputs or job.variables.get(sweep.OUTPUTS) or outputs,
        workers=job.workers,
        keep_going=job.keep_going,
        hang_timeout=job.hang_timeout,
        max_preemptions=job.retry.max_preemptions if job.retry else None,
        max_crashes=job.retry.max_crashes if job.retry else None,
    )


def keep(ctx: Context, fleet: Fleet, worker: int, name: str, attempt: AttemptId, inputs: Inputs) -> None:
    """`name` is the one under which the attempt is recorded. A copy that cannot be written never fails a job."""
    spec, address = ctx.spec, location_of(ctx.spec)
    if not spec.outputs:
        return
    request = KeepInputs(
        place=safeguards.outputs_place(spec.outputs, name, ctx.cloud_config),
        key=requests.key_of(name, attempt),
        asked=asked_of(inputs, spec.outputs).model_dump(mode="json"),
        settings=inputs.plan.settings.model_dump(mode="json"),
        hidden={
            **_hidden_settings(spec),
            **secret_like({**spec.variables, **inputs.job.variables}),
            **secret_like(inputs.swept, swept=inputs.swept),
        },
        refusal=inputs.plan.refusal,
        bucket_address=address if address and is_gcs(address) else None,
    )
    try:
        kept = fleet.call(worker, request, timeout=TRANSFER_SECONDS)
    except Unreachable:
        raise
    except WorkerError as error:
        kept = {"problem": error.message, "left_out": []}
    if kept["problem"] and not inputs.plan.refusal:
        ctx.events.warning(f"The code of {attempt} is not kept for `tpuvm reproduce`: {kept['problem']}")
    if kept["left_out"]:
        ctx.events.detail(f"Not kept in `outputs`, as it is a credential file: {format_list(kept['left_out'])}.")
