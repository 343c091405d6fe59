"""Whose slice it is when Google shows no labels."""

import dataclasses
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from provision.cloud.model import QueuedRequest, Slice
from provision.slices import delete, ownership
from provision.slices.labels import Identity
from provision.slices.lookup import Group

ZONE = "us-central1-a"
ADA = Identity("p", ZONE, "lab", "ada")
KEYS = {"ssh-keys": "ada:key"}
TARGET = SimpleNamespace(local=False, cloud=SimpleNamespace(project="p"))
NOW = datetime.now(UTC)


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))


def queued(*, node_id="1", created=NOW, asked_labels=None, **shown):
    node = Slice("lab", ZONE, "v3-8", "READY", id=node_id, request="lab", **shown)
    asked = dataclasses.replace(node, labels=node.labels if asked_labels is None else asked_labels)
    return Group("lab", ZONE, [node], QueuedRequest("lab", ZONE, "ACTIVE", [asked], created=created))


def whose(group):
    found = ownership.recognise(TARGET, group)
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
    ownership.record_slice(TARGET, queued(labels=ADA.labels, metadata=KEYS, tags=[ADA.tag]))
    ours = ownership.recognise(TARGET, queued())
    assert (ours.owner, ours.first.metadata, ours.first.tags, ours.metadata_hidden) == ("ada", KEYS, [ADA.tag], False)
    later = {"node_id": "2", "created": NOW + timedelta(seconds=5)}
    assert whose(queued(**later)) == (False, None)
    colleagues = ownership.recognise(TARGET, queued(**later, tags=[ADA.tag]))
    assert (colleagues.owner, colleagues.metadata_hidden) == (None, True)


def test_a_create_whose_reply_was_lost_is_known_by_its_time():
    ownership.record_order(TARGET, SimpleNamespace(name="lab", zone=ZONE, count=1, labels=ADA.labels, metadata=KEYS))
    now = datetime.now(UTC)
    assert whose(queued(created=now)) == (True, "ada")
    assert whose(queued(created=now + timedelta(hours=1))) == (False, None)
    assert whose(queued(created=now, tags=["web"])) == (False, None)


def test_a_request_with_no_creation_time_is_still_the_one_to_delete():
    def request(created):
        return dataclasses.replace(queued(created=created), slices=[])

    assert delete.is_part(request(None), request(None))
    assert not delete.is_part(request(NOW), request(NOW - timedelta(seconds=1)))
