"""What the caller may do in the project, and their login under OS Login."""

from typing import Any

from provision.cloud.discovered import DiscoveredApi
from provision.cloud.failures import CloudError


class AccessApi(DiscoveredApi):
    def _ask_project(self, method: str, body: dict[str, Any]) -> Any:
        """Return Resource Manager's reply, or None if it cannot be asked."""
        if self._config.endpoint("compute") and not self._config.endpoint("cloudresourcemanager"):
            return None  # The project is not at Google's usual address.
        projects = self._build("cloudresourcemanager").projects()
        try:
            return self._read(getattr(projects, method)(resource=self._project, body=body))
        except CloudError:
            return None

    def missing_permissions(self, permissions: list[str]) -> list[str] | None:
        """Return the permissions that the caller lacks on the project, or None if that is unknown."""
        held = self._ask_project("testIamPermissions", {"permissions": permissions})
        return None if held is None else [name for name in permissions if name not in held.get("permissions", [])]

    def may_act_as(self, service_account: str) -> bool | None:
        """Whether the caller may make VMs that run as the account, or None if that is unknown."""
        permission = "iam.serviceAccounts.actAs"
        missing = self.missing_permissions([permission])
        if not missing or (self._config.endpoint("compute") and not self._config.endpoint("iam")):
            return None if missing is None else not missing
        # The role is usually granted on the one account, and the project does not show that.
        accounts = self._build("iam").projects().serviceAccounts()
        resource = f"projects/-/serviceAccounts/{service_account}"
        try:
            held = self._read(accounts.testIamPermissions(resource=resource, body={"permissions": [permission]}))
        except CloudError:
            return None
        return permission in held.get("permissions", [])

    def roles_of(self, service_account: str) -> set[str] | None:
        """Return the roles granted to the account by name on the project itself, or None if that is unknown."""
        # In older versions of a policy, a role with a condition goes by another name.
        policy = self._ask_project("getIamPolicy", {"options": {"requestedPolicyVersion": 3}})
        if policy is None:
            return None
        member = f"serviceAccount:{service_account.lower()}"
        return {binding["role"] for binding in policy.get("bindings", []) if member in binding.get("members", [])}

    def os_login(self, account: str, key: str, register: bool) -> tuple[str | None, bool]:
        """The account's login on workers, and whether the key was missing from its profile."""
        users = self._build("oslogin").users()
        profile = self._read(users.getLoginProfile(name=f"users/{account}", projectId=self._project))
        known = [entry.get("key", "").split()[:2] for entry in profile.get("sshPublicKeys", {}).values()]
        missing = key.split()[:2] not in known or not profile.get("posixAccounts")
        if missing and register:
            request = users.importSshPublicKey(parent=f"users/{account}", projectId=self._project, body={"key": key})
            profile = self._read(request)["loginProfile"]
        accounts = sorted(profile.get("posixAccounts", []), key=lambda posix: not posix.get("primary"))
        return accounts[0]["username"] if accounts else None, missing
