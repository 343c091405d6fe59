"""Whose slice it is when Google shows no labels."""

import dataclasses
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from provision.cloud.group import Group
from provision.cloud.model import QueuedRequest, Slice
from provision.cloud.states import State
from provision.slices import delete, ownership
from provision.slices.labels import Identity

ZONE = "us-central1-a"
ADA = Identity("p", ZONE, "lab", "ada")
KEYS = {"ssh-keys": "ada:key"}
CLOUD = SimpleNamespace(project="p", config=SimpleNamespace(local=False))
NOW = datetime.now(UTC)


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))


def queued(*, node_id="1", created=NOW, asked_labels=None, **shown):
    node = Slice("lab", ZONE, "v3-8", State.READY, id=node_id, request="lab", **shown)
    asked = dataclasses.replace(node, labels=node.labels if asked_labels is None else asked_labels)
    return Group("lab", ZONE, [node], QueuedRequest("lab", ZONE, State.READY, [asked], created=created))


def whose(group):
    found = ownership.recognise(CLOUD, group)
    return found.managed, found.owner


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (queued(labels=ADA.labels), (True, "ada")),
        (queued(asked_labels=ADA.labels), (True, "ada")),
        (queued(tags=[ADA.tag]), (True, None)),
        (queued(tags=[ADA.tag], labels={"goog-added": "x"}), (True, None)),
        (queued(tags=[ADA.tag], labels={"team": "lm"}), (False, None)),
        (queued(tags=[Identity("p", ZONE, "other").tag]), (False, None)),
        (queued(), (False, None)),
    ],
)
def test_with_no_receipt(group, expected):
    assert whose(group) == expected


def test_a_receipt_restores_the_slice_that_it_is_for_and_no_later_one():
    ownership.record_slice(CLOUD, queued(labels=ADA.labels, metadata=KEYS, tags=[ADA.tag]))
    ours = ownership.recognise(CLOUD, queued())
    assert (ours.owner, ours.first.metadata, ours.first.tags, ours.metadata_hidden) == ("ada", KEYS, [ADA.tag], False)
    later = {"node_id": "2", "created": NOW + timedelta(seconds=5)}
    assert whose(queued(**later)) == (False, None)
    colleagues = ownership.recognise(CLOUD, queued(**later, tags=[ADA.tag]))
    assert (colleagues.owner, colleagues.metadata_hidden) == (None, True)


def test_a_create_whose_reply_was_lost_is_known_by_its_time():
    now = datetime.now(UTC)
    order = SimpleNamespace(name="lab", zone=ZONE, slice_names=["lab"], labels=ADA.labels, metadata=KEYS)
    ownership.record_order(CLOUD, order, now)
    assert whose(queued(created=now)) == (True, "ada")
    assert whose(queued(created=now + timedelta(hours=1))) == (False, None)
    assert whose(queued(created=now, tags=["web"])) == (False, None)


def test_a_request_with_no_creation_time_is_still_the_one_to_delete():
    def request(created):
        return dataclasses.replace(queued(created=created), slices=[])

    assert delete.is_part(request(None), request(None))
    assert not delete.is_part(request(NOW), request(NOW - timedelta(seconds=1)))
