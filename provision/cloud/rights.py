"""The roles and permissions that each back end needs."""

from dataclasses import dataclass

from provision.catalog.backends import COMPUTE_ENGINE, TPU_API


@dataclass(frozen=True)
class Rights:
    admin_role: str  # This one role has all of `permissions`.
    permissions: list[str]
    roles_that_delete: frozenset[str]


def _verbs(resource: str, *verbs: str) -> list[str]:
    return [f"{resource}.{verb}" for verb in verbs]


_BASIC_ROLES = ("roles/owner", "roles/editor")
RIGHTS = {
    TPU_API: Rights(
        "roles/tpu.admin",
        _verbs("tpu.nodes", "create", "delete", "get", "list", "update"),
        frozenset([*_BASIC_ROLES, "roles/tpu.admin", "roles/tpu.editor"]),
    ),
    COMPUTE_ENGINE: Rights(
        "roles/compute.instanceAdmin.v1",
        [
            *_verbs("compute.instances", "create", "delete", "get", "list", "setLabels", "setMetadata", "setTags"),
            *_verbs("compute.instanceGroupManagers", "create", "delete", "get", "list"),
            *_verbs("compute.instanceTemplates", "create", "delete", "list"),
            *_verbs("compute.resourcePolicies", "create", "delete", "list"),
            "compute.disks.create",
        ],
        frozenset(
            [*_BASIC_ROLES, "roles/compute.admin", "roles/compute.instanceAdmin", "roles/compute.instanceAdmin.v1"]
        ),
    ),
}
