"""Lists of one scope and aggregated lists, with filters and pages."""

from collections.abc import Callable

from ..refusals import Json, not_modelled
from ..server import Call, Route
from ..world import World
from . import filters
from .errors import ComputeRefusal
from .resources import PROJECT, enter, scope_of

# An aggregated list names every scope, with a warning in place of the resources where there are none.
_EMPTY_SCOPES = ("zones/us-west1-a", "regions/us-west1")


def _page(call: Call, items: list[Json]) -> Json:
    if not 0 <= int(call.query.get("maxResults", 0)) <= 500:
        raise ComputeRefusal("invalid", "Invalid value for field 'maxResults'. Must be less than or equal to 500")
    order = call.query.get("orderBy", "name")
    if order not in ("name", "creationTimestamp desc"):
        raise not_modelled(f"the order {order!r}")
    matching = list(filter(filters.parse(call.query.get("filter", "")), items))
    ordered = sorted(matching, key=lambda item: item["name"]) if order == "name" else matching[::-1]
    return call.page("items", ordered, "maxResults")


def _warning(code: str, scope: str) -> Json:
    message = f"There are no results for scope '{scope}' on this page."
    return {"warning": {"code": code, "message": message, "data": [{"key": "scope", "value": scope}]}}


def routes(collection: str, scopes: str, held: Callable[[World], dict[str, Json]]) -> list[Route]:
    """Both lists of a collection. `scopes` is a pattern, and `held` gives the resources by their paths."""
    permission = f"compute.{'zoneOperations' if collection == 'operations' else collection}.list"

    def in_scope(call: Call, project: str, scope: str) -> Json:
        prefix = enter(call.world, permission, f"projects/{project}/{scope}") + "/"
        return _page(call, [item for path, item in held(call.world).items() if path.startswith(prefix)])

    def aggregated(call: Call, project: str) -> Json:
        needed = "compute.globalOperations.list" if collection == "operations" else permission
        prefix = enter(call.world, needed, f"projects/{project}") + "/"
        silent = [f"zones/{zone}" for zone in call.world.conditions.unreachable] if "zones" in scopes else []
        if silent and call.query.get("returnPartialSuccess", "").lower() != "true":
            raise ComputeRefusal("backendError", "The service is currently unavailable.")
        ours = {path: item for path, item in held(call.world).items() if path.startswith(prefix)}
        reply = _page(call, [item for path, item in ours.items() if scope_of(path) not in silent])
        found: dict[str, Json] = {}
        for item in reply.get("items", []):
            scope = scope_of("projects/" + item["selfLink"].partition("/projects/")[2])
            found.setdefault(scope, {collection: []})[collection].append(item)
        empty = {scope: _warning("NO_RESULTS_ON_PAGE", scope) for scope in _EMPTY_SCOPES}
        reply["items"] = {**empty, **found, **{scope: _warning("UNREACHABLE", scope) for scope in silent}}
        return {**reply, "unreachables": silent} if silent else reply

    return [
        ("GET", f"{PROJECT}/({scopes})/{collection}", in_scope),
        ("GET", f"{PROJECT}/aggregated/{collection}", aggregated),
    ]
