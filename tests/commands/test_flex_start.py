"""Flex-start and reservations on the TPU API, and refusals that must come before any change."""

import time

import pytest

from tests.support.lab import wait_until

FLEX_START = ("--type", "v6e-1", "--zone", "us-east5-a", "--flex-start", "--max-lifetime", "2h")


def test_a_flex_start_slice_from_creation_to_expiry(bare):
    assert "Google itself would delete it after 2" in bare.up(*FLEX_START, "--dry-run").out
    bare.up(*FLEX_START)
    status = bare("status", "--json").json
    assert (status["tier"], status["hourly_price"]) == ("flex-start", 1.35)
    assert status["ends_at"] == pytest.approx(time.time() + 7200, abs=300)
    assert status["deleted_at"] < status["ends_at"] - 45
    assert "Google deletes it" in bare("status").out

    before = bare.mutations()
    for lifetime in ("3h", "off"):
        assert "Google itself deletes it at" in bare("up", "--max-lifetime", lifetime, code=2).err
    assert bare.mutations() == before
    assert bare("up", "--json").json["changes"] == []
    assert bare("up", "--max-lifetime", "1h", "--json").json["deleted_at"] < status["deleted_at"] - 3000

    bare.cloud.steer("expire", name="lab")
    wait_until(lambda: bare("ls", "--json").json[0]["state"] == "SUSPENDED")
    bare("gc", "--yes")
    assert bare("ls", "--json").json == []


def test_refusals_change_nothing_and_a_reservation_is_named(bare):
    bare.conditions(missing=["absent"])
    for flags in ("--slices 2", "--env pt-2.x", "--flex-start", "--reserved", "--boot-image absent"):
        bare.up("--type", "tpu7x-16", "--zone", "us-central1-c", *flags.split(), code=2)
    assert bare.mutations() == []
    made = bare.up("--type", "v6e-1", "--zone", "us-east5-a", "--reservation", "ours", "--json").json
    assert (made["tier"], made["reservation"]) == ("reserved", "ours")
