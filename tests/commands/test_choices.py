"""Several choices for one slice, from the dry run to the record. tests/unit/test_any_of.py has the other cases."""

import re
from pathlib import Path

import pytest

from tests.support.lab import wait_until

EUROPE, EAST, V4_ZONE = "europe-west4-a", "us-east1-d", "us-central2-b"
ANY_OF = [{"type": "v6e-8", "zones": [EUROPE], "hosts": 2}, {"type": "v4-8", "zones": [V4_ZONE], "spot": False}]


def test_every_entry_is_checked_and_priced_before_the_first_request(bare):
    bare.configure(any_of=ANY_OF, spot=True)
    planned = bare.up("--dry-run", "--json").json["choices"]
    assert [(one["type"], one["tier"], one["backend"], one["hosts"]) for one in planned] == [
        ("v6e-8", "spot", "compute-engine", 2),
        ("v4-8", "on-demand", "tpu-api", 1),
    ]
    shown = bare.up("--dry-run").out
    assert all(f"${one['hourly_price']:.2f} an hour" in shown for one in planned)

    repeated = bare.up("--dry-run", "--json", "--type", "v4-8", "--type", "v6e-8").json["choices"]
    assert [one["type"] for one in repeated] == ["v4-8", "v6e-8"]

    bare.configure(any_of=[ANY_OF[1], {"type": "v4-8", "reservation": "mine"}], zones=[V4_ZONE], budget=50)
    assert "for reserved v4-8: a budget cannot be kept" in bare.up(code=2).err
    assert bare.mutations() == []


@pytest.mark.timeout(400)
def test_a_job_is_recovered_on_another_entry_and_is_told_which(quick):
    lab = quick
    lab.configure(any_of=ANY_OF, spot=True, budget=500, outputs=str(lab.folder / "outputs"))
    assert len(lab.up("--json").json["workers"]) == 2
    assert lab.up("--json").json["changes"] == []
    log = lab.folder / "attempts"
    log.touch()
    job = f'echo "$TPUVM_TYPE $TPUVM_ZONE $TPUVM_WORKER_COUNT" >> {log}; [ $TPUVM_ATTEMPT != 0 ] || sleep 600'
    watcher = lab.background("run", "--recover", "--", job)
    try:
        wait_until(lambda: len(log.read_text().splitlines()) == 2 or watcher.poll() is not None)
        lab("local", "capacity", EUROPE, "none")
        lab("local", "preempt", "lab")
        err = watcher.communicate(timeout=300)[1]
    finally:
        watcher.kill()
    assert watcher.returncode == 0, err
    assert log.read_text().splitlines() == [f"v6e-8 {EUROPE} 2"] * 2 + [f"v4-8 {V4_ZONE} 1"]
    billed = {(one["type"], one["tier"]) for one in lab("cost", "--json").json["slices"]}
    assert billed == {("v6e-8", "spot"), ("v4-8", "on-demand")}
    assert lab.sh("echo $TPUVM_TYPE") == ["v4-8"], "nothing was edited, so `run` needs no `up`"
    assert lab.up("--json").json["changes"] == []
    assert lab.sh("echo $TPUVM_TYPE") == ["v4-8"]


@pytest.mark.long
@pytest.mark.timeout(400)
def test_a_queue_takes_whichever_type_there_is(quick):
    lab = quick
    lab.configure(spot=True, zones=[EAST, V4_ZONE], outputs=str(lab.folder / "outputs"))
    lab("local", "start")
    lab("local", "capacity", EAST, "none")
    submitted = lab(
        "submit", "--local", "--race", "--type", "v6e-8,v4-8", "--budget", "50", "--", "echo on $TPUVM_TYPE"
    )
    assert "spot v6e-8 or spot v4-8" in submitted.err
    lab("queue", "--wait")
    wait_until(lambda: lab.leftovers() == [])
    assert "on v4-8" in lab("logs", submitted.out.strip()).out


def test_a_killed_race_is_taken_up_and_leaves_one_slice(bare):
    bare.configure(any_of=[*ANY_OF, {"type": "v6e-8", "zones": [EAST]}], spot=True)
    bare.conditions(zones=dict.fromkeys([EUROPE, EAST, V4_ZONE], "none"))
    racer = bare.background("up", "--local", "--race")
    wait_until(lambda: len(bare.inspect()["requests"]) == 2 or racer.poll() is not None)
    racer.kill()
    assert "billed briefly" in racer.communicate()[1]
    assert len(bare("gc", "--json").json["found"]) == 3
    asked = len(bare.creates())
    bare("local", "capacity", EAST, "normal")
    assert bare.up("--json").json["zone"] == EAST and len(bare.creates()) == asked
    assert [name.split("/")[3] for name in bare.leftovers()] == [EAST, EAST]
    assert "startup-script" not in bare.nodes()[0]["metadata"]


@pytest.mark.long
def test_entrants_that_arrive_with_nobody_watching_delete_themselves(bare):
    """The ten minutes that they wait are cut short by the idle_timeout. tests/unit/test_race.py holds the default."""
    bare.configure(any_of=ANY_OF, spot=True, race=True, idle_timeout="3s")
    bare.conditions(zones=dict.fromkeys([EUROPE, V4_ZONE], "none"))
    bare.workers_get(TPUVM_WATCHDOG_GRACE="1")
    racer = bare.background("up", "--local")
    wait_until(lambda: bare.inspect()["requests"] or racer.poll() is not None)
    racer.kill()
    assert len(bare("ls", "--json").json) == 2
    bare.conditions(zones={})
    wait_until(lambda: bare("ls", "--json").json == [], seconds=200)
    bare("gc", "--yes")
    assert bare.leftovers() == []


def test_the_manuals_config_for_a_grant_races_for_its_six_pools(bare):
    reference = Path(__file__).parents[2] / "docs/reference"
    pages = [(reference / page).read_text() for page in ("google-project.md", "capacity.md")]
    allow, config = (re.search(r"(?s)## (?:The )?TPU Research Cloud.*?```yaml\n(.*?)```", page)[1] for page in pages)
    bare.home.mkdir(parents=True, exist_ok=True)
    (bare.home / "config.yaml").write_text(allow)
    bare.write("tpuvm.yaml", config)
    planned = bare.up("lab", "--dry-run", "--json").json["choices"]
    assert len({(one["zone"], one["tier"]) for one in planned}) == 6
    assert "outside `allow`" in bare.up("lab", "--no-spot", code=2).err
