"""Convert between Compute Engine's firewall rules and our model."""

from datetime import datetime
from typing import Any

from provision.cloud.model import Rule, Traffic, network_path

_PROTOCOLS = {"6": "tcp", "17": "udp", "1": "icmp"}


def rule_from(rule: dict[str, Any], project: str) -> Rule:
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


def body_for(rule: Rule) -> dict[str, Any]:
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
