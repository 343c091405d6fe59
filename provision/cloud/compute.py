"""Compute Engine: firewall rules, subnets, disks and the project's settings."""

import functools
from typing import Any

from provision.cloud import failures
from provision.cloud.discovered import DiscoveredApi
from provision.cloud.failures import CloudError, Kind, unless_missing, with_retries
from provision.cloud.model import Rule, network_path
from provision.cloud.rule_messages import body_for, rule_from
from provision.errors import TpuvmError
from provision.polling import polls

_OPERATION_SECONDS = 600
_OPERATION_CODES = {
    "RESOURCE_NOT_FOUND": 5,
    "RESOURCE_ALREADY_EXISTS": 6,
    "RESOURCE_NOT_READY": 10,
    "INTERNAL_ERROR": 13,
}


class ComputeService(DiscoveredApi):
    @functools.cached_property
    def _compute(self) -> Any:
        host = self._config.endpoint("compute")
        if host and "/compute/" not in host:  # gcloud completes a bare host in the same way.
            return self._build("compute", f"{host.rstrip('/')}/compute/v1/")
        return self._build("compute")


class ComputeApi(ComputeService):
    @functools.cached_property
    def _firewalls(self) -> Any:
        return self._compute.firewalls()

    def _operate(self, project: str, request: Any) -> None:
        operation = self._execute(request)
        for _ in polls(_OPERATION_SECONDS):
            if errors := operation.get("error", {}).get("errors"):
                code = _OPERATION_CODES.get(errors[0].get("code"), 0)
                raise failures.from_operation(code, errors[0].get("message", ""), project)
            if operation.get("status") == "DONE":
                return
            operation = self._read(self._compute.globalOperations().get(project=project, operation=operation["name"]))
        raise TpuvmError(f"a change to the firewall still runs after {_OPERATION_SECONDS // 60} min")

    def rules(self, project: str) -> list[Rule]:
        found = self._items(self._firewalls, project=project)
        return [rule_from(rule, project) for rule in found if rule.get("direction", "INGRESS") == "INGRESS"]

    def put_rule(self, rule: Rule) -> None:
        """Create the rule, or make the one of that name equal to it. Safe to repeat."""
        where = {"project": rule.project, "body": body_for(rule)}

        def put() -> None:
            try:
                self._operate(rule.project, self._firewalls.insert(**where))
            except CloudError as error:
                if error.kind is not Kind.EXISTS:
                    raise
                there = self._execute(self._firewalls.get(project=rule.project, firewall=rule.name))
                if rule_from(there, rule.project) != rule:
                    self._operate(rule.project, self._firewalls.update(firewall=rule.name, **where))

        try:
            with_retries(put)
        except CloudError as error:
            if error.kind is not Kind.NOT_FOUND:
                raise
            with_retries(put)  # An earlier command's deletion of it has just finished.

    def delete_rule(self, project: str, name: str) -> None:
        unless_missing(lambda: self._operate(project, self._firewalls.delete(project=project, firewall=name)))

    def network_exists(self, network: str) -> bool:
        _, project, _, _, name = network.split("/")
        request = self._compute.networks().get(project=project, network=name)
        return unless_missing(lambda: self._execute(request)) is not None

    def subnets(self, network: str, zone: str) -> dict[str, str]:
        """The network's subnets in the zone's region: each one's path, and its address range."""
        project = network.split("/")[1]
        found = self._items(self._compute.subnetworks(), project=project, region=zone.rpartition("-")[0])
        return {
            "projects/" + subnet["selfLink"].rpartition("projects/")[2]: subnet.get("ipCidrRange", "")
            for subnet in found
            if network_path(subnet["network"], project) == network
            and subnet.get("purpose", "PRIVATE") in ("PRIVATE", "PRIVATE_RFC_1918")
        }

    def has_google_access(self, network: str, zone: str, subnet: str) -> bool:
        """False only for a subnet that is there, and has Private Google Access off."""
        found = self._items(self._compute.subnetworks(), project=network.split("/")[1], region=zone.rpartition("-")[0])
        return all(one.get("privateIpGoogleAccess") for one in found if one["name"] == subnet)

    def has_nat(self, network: str, zone: str, subnet: str | None = None) -> bool:
        project = network.split("/")[1]
        routers = self._items(self._compute.routers(), project=project, region=zone.rpartition("-")[0])
        ours = [router for router in routers if network_path(router["network"], project) == network]
        for nat in (nat for router in ours for nat in router.get("nats", [])):
            listed = [one["name"].rpartition("/")[2] for one in nat.get("subnetworks", [])]
            if nat.get("type") != "PRIVATE" and (subnet is None or not listed or subnet in listed):
                return True
        return False

    def disk_type(self, zone: str, name: str) -> str | None:
        request = self._compute.disks().get(project=self._project, zone=zone, disk=name)
        disk = unless_missing(lambda: self._execute(request))
        return None if disk is None else str(disk["type"]).rpartition("/")[2]

    def image_exists(self, path: str) -> bool:
        """The path is `projects/P/global/images/` and then a name, or `family/` and a name."""
        project, name, images = path.split("/")[1], path.rpartition("/")[2], self._compute.images()
        if "/images/family/" in path:
            request = images.getFromFamily(project=project, family=name)
        else:
            request = images.get(project=project, image=name)
        return unless_missing(lambda: self._execute(request)) is not None

    def default_service_account(self) -> str | None:
        return self._read(self._compute.projects().get(project=self._project)).get("defaultServiceAccount") or None

    def project_metadata(self) -> dict[str, str]:
        project = self._read(self._compute.projects().get(project=self._project))
        return {
            item["key"]: item.get("value", "") for item in project.get("commonInstanceMetadata", {}).get("items", [])
        }
