"""What the caller may do in the project, and their login under OS Login."""

from provision.cloud.discovered import DiscoveredApi
from provision.cloud.failures import CloudError


class AccessApi(DiscoveredApi):
    def lacking(self, permissions: list[str]) -> list[str] | None:
        """Those that the caller lacks on the project, or None if there is no telling."""
        if self._endpoints["compute"] and not self._endpoints["cloudresourcemanager"]:
            return None  # the project is somewhere else than at Google's usual address
        projects = self._build("cloudresourcemanager").projects()
        try:
            held = self._read(projects.testIamPermissions(resource=self._project, body={"permissions": permissions}))
        except CloudError:
            return None
        return [name for name in permissions if name not in held.get("permissions", [])]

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
