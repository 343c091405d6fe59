"""Would this SSH connection get through Google's network?"""

import ipaddress

from .refusals import Json
from .world import INTERNAL_RANGE, Node, World

# A connection from this loopback address counts as one that came through Identity-Aware Proxy.
IAP_STAND_IN = "127.0.0.35"


def admits(world: World, node: Node, source: str, destination: str) -> bool:
    inward = ipaddress.ip_address(destination) in INTERNAL_RANGE
    network = node.body["networkConfig"]["network"]
    peer = next((n for n in world.nodes.values() if any(m.internal_ip == source for m in n.machines)), None)
    if peer:
        routed = inward and peer.body["networkConfig"]["network"] == network
    elif source == IAP_STAND_IN:
        source, routed = "35.235.240.1", inward
    else:
        source, routed = world.conditions.caller_address, not inward or world.conditions.caller_inside
    rules = [
        rule
        for rule in world.project(network.split("/")[1]).firewalls.values()
        if rule["network"].endswith(network) and _applies(rule, node) and _from(rule, source, peer)
    ]
    winner = min(rules, key=lambda rule: (rule["priority"], "allowed" in rule), default={})
    return routed and "allowed" in winner


def _applies(rule: Json, node: Node) -> bool:
    if rule["disabled"] or rule["direction"] != "INGRESS":
        return False
    targets = rule.get("targetTags") or rule.get("targetServiceAccounts")
    if targets and not set(targets) & _identities(node):
        return False
    return any(_covers_ssh(entry) for entry in rule.get("allowed") or rule["denied"])


def _identities(node: Node) -> set[str]:
    return {*node.body.get("tags", []), node.body["serviceAccount"]["email"]}


def _covers_ssh(entry: Json) -> bool:
    if entry["IPProtocol"] not in ("tcp", "6", "all"):
        return False
    ranges = [port.split("-") for port in entry.get("ports") or ["0-65535"]]
    return any(int(ends[0]) <= 22 <= int(ends[-1]) for ends in ranges)


def _from(rule: Json, source: str, peer: Node | None) -> bool:
    named = {*rule.get("sourceTags", []), *rule.get("sourceServiceAccounts", [])}
    ranges = rule.get("sourceRanges") or ([] if named else ["0.0.0.0/0"])
    if peer and named & _identities(peer):
        return True
    return any(ipaddress.ip_address(source) in ipaddress.ip_network(block, strict=False) for block in ranges)
