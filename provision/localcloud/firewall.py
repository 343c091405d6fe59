"""Would this SSH connection get through Google's network?"""

import ipaddress

from .refusals import Json
from .world import INTERNAL_RANGE, Host, World

# A connection from this loopback address counts as one that came through Identity-Aware Proxy.
IAP_STAND_IN = "127.0.0.35"


def admits(world: World, host: Host, source: str, destination: str) -> bool:
    inward = ipaddress.ip_address(destination) in INTERNAL_RANGE
    network = host.network
    peer, sender = next(((h, m) for h in world.hosts() for m in h.machines if m.internal_ip == source), (None, None))
    if sender and sender.external_ip and not inward:
        # A connection to an external address leaves the network, so the sender's tags do not count.
        peer, source, routed = None, sender.external_ip, True
    elif peer:
        routed = inward and peer.network == network
    elif source == IAP_STAND_IN:
        source, routed = "35.235.240.1", inward
    else:
        source, routed = world.conditions.caller_address, not inward or world.conditions.caller_inside
    rules = [
        rule
        for rule in world.project(network.split("/")[1]).firewalls.values()
        if rule["network"].endswith(network) and _applies(rule, host) and _from(rule, source, peer)
    ]
    winner = min(rules, key=lambda rule: (rule["priority"], "allowed" in rule), default={})
    return routed and "allowed" in winner


def _applies(rule: Json, host: Host) -> bool:
    if rule["disabled"] or rule["direction"] != "INGRESS":
        return False
    targets = rule.get("targetTags") or rule.get("targetServiceAccounts")
    if targets and not set(targets) & _identities(host):
        return False
    return any(_covers_ssh(entry) for entry in rule.get("allowed") or rule["denied"])


def _identities(host: Host) -> set[str]:
    return {*host.tags, *filter(None, [host.account])}


def _covers_ssh(entry: Json) -> bool:
    if entry["IPProtocol"] not in ("tcp", "6", "all"):
        return False
    ranges = [port.split("-") for port in entry.get("ports") or ["0-65535"]]
    return any(int(ends[0]) <= 22 <= int(ends[-1]) for ends in ranges)


def _from(rule: Json, source: str, peer: Host | None) -> bool:
    named = {*rule.get("sourceTags", []), *rule.get("sourceServiceAccounts", [])}
    ranges = rule.get("sourceRanges") or ([] if named else ["0.0.0.0/0"])
    if peer and named & _identities(peer):
        return True
    return any(ipaddress.ip_address(source) in ipaddress.ip_network(block, strict=False) for block in ranges)
