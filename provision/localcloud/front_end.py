"""What Google refuses before a call reaches any API: an expired login, a missing scope, a wrong quota project."""

from .refusals import Json, Refusal
from .world import World


class ExpiredLogin(Refusal):
    """The token endpoint speaks OAuth, whose errors have a shape of their own."""

    def __init__(self) -> None:
        super().__init__("INVALID_ARGUMENT", "reauth related error (invalid_rapt)")

    def as_reply(self) -> Json:
        return {"error": "invalid_grant", "error_description": self.message, "error_subtype": "invalid_rapt"}


def _denied(reason: str, message: str) -> Refusal:
    details = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "googleapis.com"}
    return Refusal("PERMISSION_DENIED", message, [details])


def insufficient_scopes() -> Refusal:
    return _denied("ACCESS_TOKEN_SCOPE_INSUFFICIENT", "Request had insufficient authentication scopes.")


def admit(world: World, quota_project: str) -> None:
    if world.conditions.narrow_scopes:
        raise insufficient_scopes()
    condition = world.conditions.quota_projects.get(quota_project)
    if condition == "disabled":
        message = f"Cloud TPU API has not been used in project {quota_project} before or it is disabled."
        raise _denied("SERVICE_DISABLED", message)
    if condition == "denied":
        raise _denied(
            "USER_PROJECT_DENIED",
            f"Caller does not have required permission to use project {quota_project}. Grant the caller the "
            "roles/serviceusage.serviceUsageConsumer role, or a custom role with the serviceusage.services.use "
            "permission, and then retry.",
        )
