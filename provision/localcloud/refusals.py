"""Errors, in Google's words and shapes."""

import secrets
from typing import Any

Json = dict[str, Any]

# This maps each status to its HTTP code and gRPC code.
CODES = {
    "INVALID_ARGUMENT": (400, 3),
    "FAILED_PRECONDITION": (400, 9),
    "UNAUTHENTICATED": (401, 16),
    "PERMISSION_DENIED": (403, 7),
    "NOT_FOUND": (404, 5),
    "ALREADY_EXISTS": (409, 6),
    "ABORTED": (409, 10),
    "RESOURCE_EXHAUSTED": (429, 8),
    "INTERNAL": (500, 13),
    "UNIMPLEMENTED": (501, 12),
    "UNAVAILABLE": (503, 14),
    "DEADLINE_EXCEEDED": (504, 4),
}


class Refusal(Exception):
    def __init__(self, status: str, message: str, details: list[Json] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.details = details or []
        self.http_code, self.grpc_code = CODES[status]

    def as_reply(self) -> Json:
        error = {"code": self.http_code, "status": self.status, "message": self.message}
        return {"error": {**error, "details": self.details} if self.details else error}

    def in_operation(self) -> Json:
        return {"code": self.grpc_code, "message": f"{self.message} [EID: 0x{secrets.token_hex(8)}]"}


def invalid(message: str) -> Refusal:
    return Refusal("INVALID_ARGUMENT", f"Cloud TPU received a bad request. {message}")


def not_found(name: str) -> Refusal:
    return Refusal("NOT_FOUND", f"Resource '{name}' was not found")


def already_exists(name: str) -> Refusal:
    return Refusal("ALREADY_EXISTS", f"Resource '{name}' already exists")


def not_modelled(what: str) -> Refusal:
    return Refusal("UNIMPLEMENTED", f"The local cloud does not model {what}")


def only_fields(body: Json, fields: set[str], where: str) -> None:
    if unknown := sorted(set(body) - fields):
        raise not_modelled(f"the field {unknown[0]!r} of {where}")


def busy() -> Refusal:
    return Refusal("ABORTED", "unable to queue the operation")


def quota_exceeded(family: str, spot: bool, limit: int, zone: str) -> Refusal:
    name = f"TPU{family.upper()}{'Preemptible' if spot else ''}PerProjectPerZoneForTPUAPI"
    violation = {"description": f"Quota '{name}' exhausted. Limit {limit} in zone {zone}"}
    return Refusal(
        "RESOURCE_EXHAUSTED",
        f"Quota limit '{name}' has been exceeded. Limit: {limit} in zone {zone}.",
        [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}],
    )


def no_queue(accelerator: str, zone: str) -> Refusal:
    return Refusal(
        "INVALID_ARGUMENT",
        f'Cloud TPU received an invalid argument. Queueing is not supported for accelerator type "{accelerator}" '
        f"in location {zone}.",
    )


def at_once(condition: str, zone: str, accelerator: str, *, spot: bool = False) -> Refusal | None:
    """What a zone in this condition answers to a create before any operation starts."""
    return {
        "rate-limit": Refusal("RESOURCE_EXHAUSTED", "Maximum number of CreateNode requests per minute reached."),
        "no-type": invalid(f"the accelerator {accelerator} was not found in zone {zone}"),
        "not-available": Refusal(
            "INVALID_ARGUMENT",
            f"Accelerator type {accelerator} as preemptible ({str(spot).lower()}) and reserved (false) "
            f"is not available in zone {zone}, please contact support.",
        ),
        "no-tier": Refusal(
            "PERMISSION_DENIED",
            "User does not have permission to submit requests for "
            f'accelerator type "{accelerator}" in location "{zone}"',
        ),
    }.get(condition)


def later(condition: str, zone: str) -> Refusal | None:
    """What a create's operation ends with in a zone in this condition."""
    return {
        "none": Refusal(
            "RESOURCE_EXHAUSTED",
            f'There is no more capacity in the zone "{zone}"; '
            "you can try in another zone where Cloud TPU Nodes are offered",
        ),
        "internal": Refusal("INTERNAL", "an internal error has occurred"),
        "small-reservation": Refusal(
            "RESOURCE_EXHAUSTED",
            "Insufficient reserved capacity. Contact customer support to increase your reservation.",
        ),
        "preempting": Refusal("INVALID_ARGUMENT", "update is not supported while in state PREEMPTED"),
    }.get(condition)


CONDITIONS = (
    "normal",
    "none",
    "internal",
    "small-reservation",
    "preempting",
    "rate-limit",
    "no-type",
    "no-tier",
    "not-available",
    "no-queue",
    "closed",
)
