import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provision.cloud.firewall import SSH
from provision.cloud.model import Rule, Traffic
from provision.cloud.rule_messages import body_for
from provision.localcloud import firewall as emulated
from provision.localcloud.world import Node, World
from provision.slices.firewall_plan import Needs, plan_rules
from provision.slices.labels import Identity

NETWORK = "projects/p/global/networks/n"
IDENTITY = Identity("p", "us-central1-a", "lab", "ada")
NEEDS = Needs(IDENTITY, NETWORK, frozenset([IDENTITY.tag, "web"]), ("10.0.0.2", "10.0.0.3"), is_pod=True)
ALL = (Traffic("all"),)


def rule(traffic=SSH, allows=True, sources=("0.0.0.0/0",), **fields):
    return Rule("theirs", fields.pop("network", NETWORK), allows, traffic, source_ranges=sources, **fields)


def added(rules, needs=NEEDS):
    return {new.name.rpartition("-")[2]: new.priority for new in plan_rules(needs, rules).put}


BOTH, SSH_ONLY, INTERNAL_ONLY = {"ssh": 1000, "internal": 1000}, {"ssh": 1000}, {"internal": 1000}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], BOTH),
        ([rule()], INTERNAL_ONLY),
        ([rule(ALL)], {}),
        ([rule(disabled=True)], BOTH),
        ([rule(network="projects/p/global/networks/other")], BOTH),
        ([rule(target_tags=("db",))], BOTH),
        ([rule(target_tags=("web",))], INTERNAL_ONLY),
        ([rule((Traffic("udp", ((22, 22),)),))], BOTH),
        ([rule((Traffic("tcp", ((1, 21), (23, 99))),))], BOTH),
        ([rule(sources=("::/0",))], BOTH),
        ([rule(destination_ranges=("10.0.0.2/32",))], BOTH),
        ([rule(sources=("0.0.0.0/1",)), rule(sources=("128.0.0.0/1",))], INTERNAL_ONLY),
        ([rule(ALL, sources=("10.0.0.0/8",))], SSH_ONLY),
        ([rule(ALL, sources=("10.0.0.2/32",))], BOTH),
        ([rule(ALL, sources=(), source_tags=("web",))], SSH_ONLY),
        ([rule((Traffic("tcp", ((8470, 8479),)),), sources=("10.0.0.0/8",))], BOTH),
        ([rule(ALL), rule(ALL, allows=False, priority=1001)], {}),
        ([rule(ALL), rule(ALL, allows=False)], {"ssh": 999, "internal": 999}),
        ([rule(ALL, priority=65534), rule(ALL, allows=False, priority=2000)], BOTH),
        ([rule(ALL), rule(allows=False, sources=("198.51.100.0/24",), priority=10)], {}),
    ],
)
def test_only_what_is_missing(rules, expected):
    assert added(rules) == expected


def test_names_differ_by_project_zone_and_name_and_fit():
    others = [dataclasses.replace(IDENTITY, **{field: "x" * 58}) for field in ("project", "zone", "name")]
    names = {identity.rule_name("internal") for identity in (IDENTITY, *others)}
    assert len(names) == 4 and max(map(len, names)) <= 63


RULES = st.lists(
    st.builds(
        rule,
        traffic=st.sampled_from([SSH, ALL, (Traffic("tcp", ((20, 30),)),), (Traffic("udp"),)]),
        allows=st.booleans(),
        sources=st.sampled_from([("0.0.0.0/0",), ("203.0.113.0/25",), ("198.51.100.0/24",), ("10.0.0.0/8",)]),
        priority=st.sampled_from([2, 900, 1000, 1001, 65534]),
        target_tags=st.sampled_from([(), ("web",), ("db",)]),
        disabled=st.booleans(),
    ),
    max_size=5,
)


@settings(max_examples=300)
@given(RULES)
def test_with_our_rules_exactly_the_given_sources_get_in(tmp_path_factory, theirs):
    """Judged by the local cloud's own, separate reading of the rules."""
    needs = dataclasses.replace(NEEDS, ssh_sources=("203.0.113.0/24",))
    rules = [dataclasses.replace(one, name=f"theirs-{number}") for number, one in enumerate(theirs)]
    rules += plan_rules(needs, rules).put
    assert plan_rules(needs, rules).changes() == []

    world = World(tmp_path_factory.getbasetemp())
    for one in rules:
        world.project("p").add_rule({**body_for(one), "disabled": one.disabled}, "n")
    body = {"tags": list(needs.tags), "networkConfig": {"network": NETWORK}, "serviceAccount": {"email": "e"}}
    for caller, welcome in (("203.0.113.9", True), ("203.0.113.200", True), ("198.51.100.9", False)):
        world.conditions.caller_address = caller
        assert emulated.admits(world, Node("p", "z", None, body), "127.0.0.1", "127.128.0.2") == welcome
