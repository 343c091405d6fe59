"""Flex-start, reservations and boot disks, and refusals that must come before any change."""

import time

import pytest

from tests.support.lab import wait_until

FLEX_START = ("--flex-start", "--max-lifetime", "2h")


@pytest.mark.parametrize(("type", "zone", "price"), [("v6e-1", "us-east5-a", 1.35), ("tpu7x-16", "us-central1-c", 48)])
def test_a_flex_start_slice_from_creation_to_expiry(bare, type, zone, price):
    bare.configure(type=type, zone=zone)
    assert "Google itself would delete it after 2" in bare.up(*FLEX_START, "--dry-run").out
    bare.up(*FLEX_START)
    status = bare("status", "--json").json
    assert (status["tier"], status["hourly_price"]) == ("flex-start", price)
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
    wait_until(lambda: bare("gc", "--yes") and bare("ls", "--json").json == [])


def test_a_slice_on_compute_engine_gets_its_boot_disk_and_cannot_stop(quick):
    quick.configure(type="v6e-1", zone="us-east5-a", spot=True)
    config = quick.project / "tpuvm.yaml"
    plain = config.read_text()
    config.write_text(f"{plain}backend: compute-engine\nboot_disk_size: 1TB\nboot_image: family/ours\n")
    made = quick.up("--json").json
    assert (made["boot_disk_gb"], made["runtime_version"]) == (1024, "ours")

    config.write_text(plain)
    before = quick.mutations()
    assert "--then down" in quick("run", "--detach", "--then", "stop", "--", "true", code=2).err
    assert "tpuvm down" in quick("stop", code=2).err
    assert "its back end is compute-engine" in quick("up", "--backend", "tpu-api", code=2).err
    assert quick("up", "--json").json["boot_disk_gb"] == 1024
    assert quick.mutations() == before


def test_refusals_change_nothing_and_a_reservation_is_named(bare):
    bare.conditions(missing=["absent"])
    for flags in ("--slices 2", "--env pt-2.x", "--flex-start", "--reserved", "--boot-image absent"):
        bare.up("--type", "tpu7x-16", "--zone", "us-central1-c", *flags.split(), code=2)
    assert bare.mutations() == []
    made = bare.up("--type", "v6e-1", "--zone", "us-east5-a", "--reservation", "ours", "--json").json
    assert (made["tier"], made["reservation"]) == ("reserved", "ours")
