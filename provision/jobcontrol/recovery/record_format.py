"""The keys of ledger.json. They are written out here, so that renaming a field cannot strand a running job.

Read any new key with a default.
"""

from pathlib import Path
from typing import Any

from provision.errors import TpuvmError
from provision.execution.ids import JobId
from provision.filesync.tree import Tree
from provision.filesync.user_files import UserFiles
from provision.jobcontrol.model import JobSpec, RetryPolicy
from provision.jobcontrol.recovery.record import JobRecord, Snapshot, Step
from provision.slices.deadlines import Deadlines

FORMAT = 1
Stored = dict[str, Any]
_STEP_NAMES = {Step.START: "start", Step.FOLLOW: "follow", Step.RESTORE: "restore", Step.PAUSED: "paused"}
_STEPS = {name: step for step, name in _STEP_NAMES.items()}


def encode(record: JobRecord) -> Stored:
    return {
        "format": FORMAT,
        "name": record.slice_name,
        "id": record.id,
        "request": _encode_spec(record.spec, record.retry),
        "frozen": _encode_snapshot(record.snapshot),
        "deadlines": record.deadlines.to_stored(),
        "step": _STEP_NAMES[record.step],
        "attempt": record.attempt,
        "preemptions": record.preemptions,
        "crashes": record.crashes,
    }


def decode(stored: Stored) -> JobRecord:
    if stored["format"] > FORMAT:
        raise TpuvmError(f"the job of {stored.get('name')!r} was started by a newer tpuvm", hint="upgrade tpuvm")
    return JobRecord(
        slice_name=stored["name"],
        id=JobId(stored["id"]),
        spec=_decode_spec(stored["request"]),
        snapshot=_decode_snapshot(stored["frozen"]),
        deadlines=Deadlines.from_stored(stored["deadlines"]),
        step=_STEPS[stored["step"]],
        attempt=stored["attempt"],
        preemptions=stored["preemptions"],
        crashes=stored["crashes"],
    )


def _encode_spec(spec: JobSpec, retry: RetryPolicy) -> Stored:
    return {
        "argv": spec.argv,
        "variables": spec.variables,
        "keep_going": spec.keep_going,
        "workers": spec.workers,
        "then": spec.then,
        "then_wait": spec.then_wait,
        "hang_timeout": spec.hang_timeout,
        "shared": spec.shared,
        "max_preemptions": retry.max_preemptions,
        "max_crashes": retry.max_crashes,
    }


def _decode_spec(stored: Stored) -> JobSpec:
    return JobSpec(
        argv=stored["argv"],
        variables=stored["variables"],
        keep_going=stored["keep_going"],
        workers=stored["workers"],
        then=stored["then"],
        then_wait=stored.get("then_wait"),
        hang_timeout=stored["hang_timeout"],
        shared=stored["shared"],
        retry=RetryPolicy(max_preemptions=stored["max_preemptions"], max_crashes=stored["max_crashes"]),
    )


def _encode_snapshot(snapshot: Snapshot) -> Stored:
    stored: Stored = {
        "spec": snapshot.settings,
        "lock": snapshot.lock,
        "tree": _encode_tree(snapshot.tree) if snapshot.tree else None,
        "repos": snapshot.repos,
        "preemptible": snapshot.preemptible,
    }
    if snapshot.user_files is not None:
        stored.update(user_files=snapshot.user_files.to_stored(), versions=snapshot.versions)
    return stored


def _decode_snapshot(stored: Stored) -> Snapshot:
    return Snapshot(
        settings=stored["spec"],
        lock=stored["lock"],
        tree=_decode_tree(stored["tree"]) if stored["tree"] else None,
        repos=stored["repos"],
        preemptible=stored.get("preemptible"),
        user_files=UserFiles.from_stored(stored["user_files"]) if "user_files" in stored else None,
        versions=stored.get("versions"),
    )


def _encode_tree(tree: Tree) -> Stored:
    return {
        "root": str(tree.root),
        "files": tree.files,
        "digest": tree.digest,
        "revision": tree.revision,
        "checkout": tree.checkout,
    }


def _decode_tree(stored: Stored) -> Tree:
    return Tree(
        root=Path(stored["root"]),
        files=stored["files"],
        digest=stored["digest"],
        revision=stored["revision"],
        checkout=stored.get("checkout", ""),
    )
