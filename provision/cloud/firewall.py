"""Judge a network's rules as Google does: the lowest priority number wins, and deny wins a tie."""

import ipaddress
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from provision.cloud.model import Rule, Traffic

EVERYWHERE = "0.0.0.0/0"
SSH = (Traffic("tcp", ((22, 22),)),)
EVERYTHING = (Traffic("tcp"), Traffic("udp"), Traffic("icmp"))
_ALL_PORTS = ((1, 65535),)
Span = tuple[int, int]


@dataclass(frozen=True)
class Flow:
    """Traffic towards a slice's workers."""

    traffic: tuple[Traffic, ...]
    sources: tuple[str, ...]
    destinations: tuple[str, ...]
    target_tags: frozenset[str]
    source_tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Verdict:
    source: int
    rule: Rule | None  # None stands for the network's implied deny.

    @property
    def allowed(self) -> bool:
        return self.rule is not None and self.rule.allows


def spans(ranges: Iterable[str]) -> list[Span]:
    blocks = [ipaddress.ip_network(text, strict=False) for text in ranges]
    return [(int(block[0]), int(block[-1])) for block in blocks if block.version == 4]


def within(point: int, among: Iterable[Span]) -> bool:
    return any(low <= point <= high for low, high in among)


def _samples(wanted: Iterable[Span], edges: Iterable[Span]) -> list[int]:
    """One point from each stretch of `wanted` within which no rule begins or ends."""
    wanted = list(wanted)
    return sorted({p for low, high in (*wanted, *edges) for p in (low, high + 1) if within(p, wanted)})


def _ports(rule: Rule, protocol: str) -> list[Span]:
    return [span for entry in rule.traffic if entry.protocol in (protocol, "all") for span in entry.ports or _ALL_PORTS]


def _sources(rule: Rule, flow: Flow) -> list[Span]:
    anyone = flow.source_tags & set(rule.source_tags) or not (rule.source_ranges or rule.source_tags)
    return spans([EVERYWHERE] if anyone else rule.source_ranges)


def _aims_at(rule: Rule, flow: Flow) -> bool:
    if rule.disabled or (rule.target_tags and not flow.target_tags & set(rule.target_tags)):
        return False
    if not rule.destination_ranges:
        return True
    covered = spans(rule.destination_ranges)
    hits = [within(point, covered) for point in _samples(spans(flow.destinations), covered)]
    return all(hits) if rule.allows else any(hits)


def verdicts(rules: Iterable[Rule], flow: Flow) -> Iterator[Verdict]:
    """The deciding rule for each distinct part of the flow."""
    ranked = sorted((rule for rule in rules if _aims_at(rule, flow)), key=lambda rule: (rule.priority, rule.allows))
    for traffic in flow.traffic:
        reach = [(rule, _ports(rule, traffic.protocol), _sources(rule, flow)) for rule in ranked]
        for port in _samples(traffic.ports or _ALL_PORTS, (span for _, ports, _ in reach for span in ports)):
            open_to = [(rule, sources) for rule, ports, sources in reach if within(port, ports)]
            for source in _samples(spans(flow.sources), (span for _, sources in open_to for span in sources)):
                yield Verdict(source, next((rule for rule, sources in open_to if within(source, sources)), None))
