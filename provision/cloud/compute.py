"""Compute Engine, OS Login and permissions: firewall rules, subnets, disks and the project's settings."""

import functools
import http.client
from datetime import datetime
from typing import Any

import google.auth.exceptions
import google_auth_httplib2
import httplib2
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from provision.cloud import failures
from provision.cloud.failures import CALL_SECONDS, CloudError, Kind, patiently, unless_missing
from provision.cloud.model import Rule, Traffic, network_path
from provision.errors import TpuvmError
from provision.waiting import polls

_OPERATION_SECONDS = 600
_MOST_PAGES = 10_000
_PROTOCOLS = {"6": "tcp", "17": "udp", "1": "icmp"}
_OPERATION_CODES = {
    "RESOURCE_NOT_FOUND": 5,
    "RESOURCE_ALREADY_EXISTS": 6,
    "RESOURCE_NOT_READY": 10,
    "INTERNAL_ERROR": 13,
}


class ComputeApi:
    def __init__(self, project: str, credentials: Any, endpoints: dict[str, str | None]) -> None:
        self._project = project
        self._http = google_auth_httplib2.AuthorizedHttp(credentials, http=httplib2.Http(timeout=CALL_SECONDS))
        self._endpoints = dict(endpoints)
        if (host := endpoints["compute"]) and "/compute/" not in host:  # gcloud completes a bare host in the same way
            self._endpoints["compute"] = f"{host.rstrip('/')}/compute/v1/"

    def _build(self, api: str) -> Any:
        options = {"api_endpoint": self._endpoints[api]}
        return discovery.build(api, "v1", http=self._http, static_discovery=True, client_options=options)

    @functools.cached_property
    def _compute(self) -> Any:
        return self._build("compute")

    @functools.cached_property
    def _firewalls(self) -> Any:
        return self._compute.firewalls()

    def _execute(self, request: Any) -> Any:
        try:
            return request.execute()
        except HttpError as error:
            raise failures.from_reply(
                error.status_code, error.reason, str(error.error_details), self._project
            ) from error
        except google.auth.exceptions.RefreshError as error:
            raise failures.signed_out(error) from error
        except (
            OSError,
            http.client.HTTPException,
            httplib2.HttpLib2Error,
            google.auth.exceptions.TransportError,
        ) as error:
            raise failures.no_answer(error) from error

    def _read(self, request: Any) -> Any:
        return patiently(lambda: self._execute(request))

    def _items(self, collection: Any, **where: str) -> list[Any]:
        items: list[Any] = []
        request = collection.list(**where)
        for _ in range(_MOST_PAGES):
            page = self._read(request)
            items += page.get("items", [])
            if (request := collection.list_next(request, page)) is None:
                return items
        raise TpuvmError(f"a list of Google's did not end after {_MOST_PAGES} pages")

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
        return [_rule_from(rule, project) for rule in found if rule.get("direction", "INGRESS") == "INGRESS"]

    def put_rule(self, rule: Rule) -> None:
        """Create the rule, or make the one of that name equal to it. Safe to repeat."""
        where = {"project": rule.project, "body": _body_for(rule)}

        def put() -> None:
            try:
                self._operate(rule.project, self._firewalls.insert(**where))
            except CloudError as error:
                if error.kind is not Kind.EXISTS:
                    raise
                there = self._execute(self._firewalls.get(project=rule.project, firewall=rule.name))
                if _rule_from(there, rule.project) != rule:
                    self._operate(rule.project, self._firewalls.update(firewall=rule.name, **where))

        try:
            patiently(put)
        except CloudError as error:
            if error.kind is not Kind.NOT_FOUND:
                raise
            patiently(put)  # an earlier command's deletion of it has just finished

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

    def has_nat(self, network: str, zone: str) -> bool:
        project = network.split("/")[1]
        routers = self._items(self._compute.routers(), project=project, region=zone.rpartition("-")[0])
        return any(router.get("nats") and network_path(router["network"], project) == network for router in routers)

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

    def disk_type(self, zone: str, name: str) -> str | None:
        request = self._compute.disks().get(project=self._project, zone=zone, disk=name)
        disk = unless_missing(lambda: self._execute(request))
        return None if disk is None else str(disk["type"]).rpartition("/")[2]

    def project_metadata(self) -> dict[str, str]:
        project = self._read(self._compute.projects().get(project=self._project))
        return {
            item["key"]: item.get("value", "") for item in project.get("commonInstanceMetadata", {}).get("items", [])
        }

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


def _rule_from(rule: dict[str, Any], project: str) -> Rule:
    traffic = [
        Traffic(
            _PROTOCOLS.get(entry["IPProtocol"], entry["IPProtocol"].lower()),
            tuple((int(ports.split("-")[0]), int(ports.split("-")[-1])) for ports in entry.get("ports", [])),
        )
        for entry in rule.get("allowed") or rule.get("denied", [])
    ]
    return Rule(
        name=rule["name"],
        network=network_path(rule.get("network", "default"), project),
        allows=bool(rule.get("allowed")),
        traffic=tuple(traffic),
        priority=rule.get("priority", 1000),
        source_ranges=tuple(rule.get("sourceRanges", [])),
        source_tags=(*rule.get("sourceTags", []), *rule.get("sourceServiceAccounts", [])),
        target_tags=(*rule.get("targetTags", []), *rule.get("targetServiceAccounts", [])),
        destination_ranges=tuple(rule.get("destinationRanges", [])),
        disabled=rule.get("disabled", False),
        description=rule.get("description", ""),
        created=datetime.fromisoformat(rule["creationTimestamp"]) if "creationTimestamp" in rule else None,
    )


def _body_for(rule: Rule) -> dict[str, Any]:
    traffic = [
        {"IPProtocol": entry.protocol, **({"ports": entry.port_ranges()} if entry.ports else {})}
        for entry in rule.traffic
    ]
    body = {
        "name": rule.name,
        "network": rule.network,
        "description": rule.description,
        "direction": "INGRESS",
        "priority": rule.priority,
        "allowed" if rule.allows else "denied": traffic,
        "sourceRanges": list(rule.source_ranges),
        "sourceTags": list(rule.source_tags),
        "targetTags": list(rule.target_tags),
    }
    return {key: value for key, value in body.items() if value != []}
