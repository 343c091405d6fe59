"""Operations in a zone, a region or the whole project, and the requestIds that make a write safe to repeat."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Callable, Coroutine
from typing import Any

from ..refusals import Json
from ..server import Call, Route
from ..world import COMPUTE, World
from . import lists
from .errors import ComputeRefusal, OperationError
from .resources import PROJECT, enter, find, scope_field, scope_of, timestamp

_SCOPES = "zones/[^/]+|regions/[^/]+|global"


def _add(world: World, target: Json, operation_type: str, prefix: str) -> Json:
    target_path = target["selfLink"].removeprefix(COMPUTE)
    name = f"{prefix}-{int(time.time() * 1000)}-{secrets.token_hex(12)}"
    path = f"projects/{target_path.split('/')[1]}/{scope_of(target_path)}/operations/{name}"
    world.engine.operations[path] = {
        "kind": "compute#operation",
        "id": str(secrets.randbits(62)),
        "name": name,
        "operationType": operation_type,
        "status": "RUNNING",
        "progress": 0,
        "targetLink": target["selfLink"],
        "targetId": target["id"],
        "insertTime": timestamp(),
        "startTime": timestamp(),
        "selfLink": COMPUTE + path,
        **scope_field(path),
    }
    return world.engine.operations[path]


def _finish(operation: Json) -> None:
    operation.update(status="DONE", progress=100, endTime=timestamp())


def begin(call: Call, target: Json, operation_type: str, work: Coroutine[Any, Any, None] | None = None) -> Json:
    """Run `work` as an operation on the resource `target`, after one step."""
    operation = _add(call.world, target, operation_type, "operation")

    async def run() -> None:
        try:
            await call.world.step()
            if work:
                await work
        except OperationError as error:
            operation.update(error.in_operation())
        _finish(operation)

    call.world.spawn(run())
    return operation


def record_event(world: World, target: Json, operation_type: str) -> None:
    """Add to the history something that Google did, or that happened inside the VM."""
    if world.conditions.system_events_kept:
        operation = _add(world, target, operation_type, "systemevent")
        operation["user"] = "system"
        _finish(operation)


def once(write: Callable[..., Json]) -> Callable[..., Json]:
    """Wrap a write so that a repeat of its requestId gets the first operation, whatever the repeat asks for."""

    def handler(call: Call, project: str, *rest: str) -> Json:
        request_id = call.query.get("requestId")
        if request_id is None:
            return write(call, project, *rest)
        if not _is_request_id(request_id):
            raise ComputeRefusal("invalid", f"Invalid value for field 'requestId': '{request_id}'. Must be a UUID.")
        answered, key = call.world.engine.answered, (project, request_id)
        if key not in answered or not call.world.conditions.request_ids_kept:
            answered[key] = write(call, project, *rest)
            answered[key]["clientOperationId"] = request_id
        return answered[key]

    return handler


def _is_request_id(text: str) -> bool:
    try:
        parsed = uuid.UUID(text)
    except ValueError:
        return False
    return parsed.int != 0 and str(parsed) == text.lower()


def get(call: Call, project: str, scope: str, name: str) -> Json:
    permission = f"compute.{scope.partition('s/')[0]}Operations.get"
    path = enter(call.world, permission, f"projects/{project}/{scope}/operations/{name}")
    return find(call.world.engine.operations, path)


async def wait(call: Call, project: str, scope: str, name: str) -> Json:
    operation = get(call, project, scope, name)
    deadline = time.monotonic() + call.world.conditions.operation_wait
    while operation["status"] != "DONE" and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return operation


ROUTES: list[Route] = [
    ("GET", f"{PROJECT}/({_SCOPES})/operations/([^/]+)", get),
    ("POST", f"{PROJECT}/({_SCOPES})/operations/([^/]+)/wait", wait),
    *lists.routes("operations", _SCOPES, lambda world: world.engine.operations),
]
