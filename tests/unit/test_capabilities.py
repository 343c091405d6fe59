"""Back ends, tiers and boot disks as settings, and what is refused before anything is made."""

import dataclasses

import pytest
import yaml

from provision.catalog.accelerators import find_type, type_of_machines
from provision.catalog.environments import Environment, all_environments, choose_environment
from provision.cli import tpuvm
from provision.cloud.group import Group
from provision.cloud.model import Slice
from provision.cloud.states import State
from provision.environments import frameworks
from provision.errors import BadInput
from provision.operations.up.inheritance import inherit
from provision.slices import orders
from provision.slices.allow import outside_grant
from provision.spec.load import Sources, load
from provision.state.bindings import Binding, remembered_flags
from tests.support.fake_lab import PROJECT, make_spec, make_wanted
from tests.unit.test_bad_flags import refusal  # noqa: F401 (it is a fixture)

GOOGLES = "projects/ubuntu-os-accelerator-images/global/images"
COMPUTE = "--backend compute-engine"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--type tpu7x-8 --backend tpu-api", f"try {COMPUTE}"),
        *((f"--type {name} {COMPUTE}", "try --backend tpu-api") for name in ("v2-8", "v3-8", "v4-8", "v5e-8")),
        ("--type tpu7x-16 --slices 2", "one larger slice"),
        (f"--type v6e-16 {COMPUTE} --slices 2", "or --backend tpu-api"),
        ("--type tpu7x-8 --preemptible", "try --spot"),
        ("--type tpu7x-8 --runtime-version v2-alpha-tpuv6e", "--boot-image"),
        ("--type tpu7x-8 --reserved", "--reservation NAME"),
        ("--type tpu7x-8 --env pt-2.x", "--env torch-tpu"),
        ("--type tpu7x-8 --env tf-2.x", "--env jax"),
        ("--type tpu7x-8 --env jax-0.7", "try --env jax-0."),
        (f"--type v6e-16 {COMPUTE} --env tf-2.18", "try --backend tpu-api"),
        ("--type v6e-8 --boot-disk-size 200", COMPUTE),
        ("--type v4-8 --boot-image mine", "v5p, v6e, tpu7x"),
        ("--type tpu7x-8 --boot-disk-size 5GB", "from 10GB"),
        ("--type tpu7x-8 --boot-disk-size big", "such as 200GB"),
        ("--type tpu7x-8 --boot-image a/b/c/d", "family/NAME"),
        ("--type tpu7x-8 --backend gke", "compute-engine"),
        ("--type v6e-8 --flex-start", "needs `max_lifetime`"),
        ("--type v6e-8 --flex-start --max-lifetime off", "needs `max_lifetime`"),
        ("--type v6e-8 --flex-start --max-lifetime 7d1s", "7 days at most"),
        ("--type tpu7x-8 --flex-start --max-lifetime 9m", "at least 10"),
        ("--type v4-8 --flex-start --max-lifetime 1h", "v5e, v5p, v6e, tpu7x"),
        ("--type v6e-8 --flex-start --max-lifetime 1h --spot", "exclude each other"),
        ("--type v6e-8 --flex-start --max-lifetime 1h --reservation r", "exclude each other"),
        ("--type v6e-8 --reservation r --spot", "exclude each other"),
        ("--type v6e-8 --reservation True", "is not a reservation's name"),
    ],
)
def test_what_a_back_end_or_chip_cannot_do(refusal, flags, expected):  # noqa: F811
    assert expected in refusal("up", "lab", *flags.split())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("TPU7x-8", ("tpu7x-standard-4t", "2x2x1", 1, 4, 8)),
        ("v7x-16", ("tpu7x-standard-4t", "2x2x2", 2, 8, 16)),
        ("ironwood-128", ("tpu7x-standard-4t", "4x4x4", 16, 64, 128)),
        ("v6e-8", ("ct6e-standard-8t", "2x4", 1, 8, 8)),
        ("v6e-32", ("ct6e-standard-4t", "4x8", 8, 32, 32)),
        ("v5p-16", ("ct5p-hightpu-4t", "2x2x2", 2, 8, 8)),
    ],
)
def test_types_on_compute_engine(name, shape):
    one = find_type(name)
    assert (one.machine_type, one.topologies()[0], one.workers, one.chips, one.devices) == shape
    assert type_of_machines(*shape[:2]) == one


def test_tpu7x_has_no_spot_price(capsys):
    one = find_type("tpu7x-16")
    assert [one.hourly_price("us-central1-c", tier) for tier in ("on-demand", "flex-start", "spot")] == [96, 48, None]
    tpuvm.main(["types", "tpu7x-16"], standalone_mode=False)
    assert "$96.00 on demand, $48.00 flex-start, unknown spot" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *(("boot_disk_size", typed, 200) for typed in (200, "200", "200GB", " 200 gb", "200G", "200GiB")),
        ("boot_disk_size", "1TB", 1024),
        ("boot_disk_size", "1.5tb", 1536),
        ("boot_image", "Mine", "mine"),
        ("boot_image", "global/images/family/mine", "family/mine"),
        ("boot_image", "other/mine", "projects/other/global/images/mine"),
        (
            "boot_image",
            "https://www.googleapis.com/compute/v1/projects/other/global/images/family/mine",
            "projects/other/global/images/family/mine",
        ),
        ("boot_image", "ubuntu-accel-2404-amd64-tpu-tpu7x", f"{GOOGLES}/family/ubuntu-accel-2404-amd64-tpu-tpu7x"),
        ("boot_image", "ubuntu-accel-x-v20261001", f"{GOOGLES}/ubuntu-accel-x-v20261001"),
        ("backend", "Compute_Engine", "compute-engine"),
        ("reservation", "projects/other/zones/us-east5-a/reservations/r", "projects/other/reservations/r"),
    ],
)
def test_values_as_people_type_them(key, typed, meant):
    assert getattr(make_spec(**{key: typed}), key) == meant
    assert getattr(make_spec(**{key: meant}), key) == meant


@pytest.mark.parametrize(
    ("weaker", "flags", "tier", "reservation"),
    [
        ({"spot": True}, {"flex_start": True}, "flex-start", None),
        ({"flex_start": True}, {"spot": True}, "spot", None),
        ({"flex_start": True}, {"flex_start": False}, "on-demand", None),
        ({"spot": True}, {"reservation": "r"}, "reserved", "r"),
        ({"reservation": "r"}, {"spot": True}, "spot", None),
        ({"reservation": "r"}, {"reserved": True}, "reserved", "r"),
        ({"reservation": "r"}, {"reserved": False}, "on-demand", None),
        ({}, {"reservation": "r", "reserved": True}, "reserved", "r"),
    ],
)
def test_a_flag_overrides_another_tier(weaker, flags, tier, reservation):
    spec = load(Sources(flags, remembered=weaker, variables={}))
    assert (spec.tier, spec.reservation) == (tier, reservation)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"type": "v6e-16"}, {"backend", "boot_disk_size"}),
        ({"type": "v4-8"}, set()),
        ({"backend": "tpu-api"}, {"backend"}),
    ],
)
def test_another_chip_or_back_end_forgets_the_boot_disk(given, kept):
    flags = {"type": "v6e-8", "backend": "compute-engine", "boot_disk_size": 200}
    assert set(remembered_flags(Binding("lab", True, "p", "z", flags=flags), given)) - {"type"} == kept


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"type": "tpu7x-8", "flex_start": True}, True),
        ({"type": "tpu7x-8"}, False),
        ({"type": "v6e-8", "flex_start": True}, False),
        ({"type": "v6e-8", "flex_start": True, "backend": "compute-engine"}, True),
    ],
)
def test_a_grant_names_tiers_and_back_ends(settings, allowed):
    spec = make_spec(allow={"type": "tpu7x, v6e", "tier": "flex_start", "backend": "compute-engine"}, **settings)
    assert (outside_grant(spec, spec.accelerator, spec.zones) == []) is allowed


@pytest.mark.parametrize("type_given", [None, "v6e-8"])
def test_a_replacement_is_made_like_the_slice_before(type_given):
    like = {"backend": "compute-engine", "reservation": "r", "boot_image": "projects/p/global/images/i"}
    old = Slice("lab", "us-east5-a", "v6e-8", State.ENDED, tier="reserved", boot_disk_gb=300, **like)
    spec = inherit(make_spec(type=type_given, reserved=bool(type_given)), Group("lab", old.zone, [old]))
    assert {key: getattr(spec, key) for key in like} == like and (spec.tier, spec.boot_disk_size) == ("reserved", 300)


def test_flex_start_is_tried_only_where_the_tpu_api_has_it():
    wanted = make_wanted(make_spec(type="v5e-8", flex_start=True, zones=[]))
    assert orders.candidate_zones(wanted) == ["us-west4-a"]


def test_a_bare_boot_image_may_be_a_family(fake):
    folder = f"projects/{PROJECT}/global/images"
    fake.compute.image_exists = {f"{folder}/one", f"{folder}/family/many"}.__contains__
    assert orders.find_boot_image(fake.cloud, "one") == f"{folder}/one"
    assert orders.find_boot_image(fake.cloud, "many") == f"{folder}/family/many"
    with pytest.raises(BadInput, match="no image or image family one"):
        orders.find_boot_image(fake.cloud, "family/one")


@pytest.mark.parametrize(("jax", "suits"), [("0.6.2", False), ("0.8.1", False), ("0.8.2", True), ("0.11.0", True)])
def test_the_projects_own_jax_decides_on_tpu7x(jax, suits):
    chip, versions = find_type("tpu7x-8"), {"jax": jax, "jaxlib": jax, "libtpu": "0.0.99"}
    locked = frameworks.describe_pair(choose_environment("jax", chip), versions)
    assert (locked.misfit(chip) is None) is suits
    before_tpu7x = dataclasses.replace(locked, chips=["v5p", "v6e"])
    assert (frameworks.with_later_chips(before_tpu7x, versions).misfit(chip) is None) is suits
    assert (frameworks.package_misfit(chip, all_environments()["base"], versions) is None) is suits


@pytest.mark.parametrize(
    ("package", "refused"), [("torch-xla", True), ("tensorflow-tpu", True), ("tensorflow-cpu", False)]
)
def test_a_framework_in_the_projects_own_lock_is_judged_too(package, refused):
    own = Environment("mine", "3.12")
    assert bool(frameworks.package_misfit(find_type("tpu7x-8"), own, {package: "2.9.0"})) is refused
    assert frameworks.package_misfit(find_type("v6e-8"), own, {package: "2.9.0"}) is None


def test_init_takes_the_flags_and_says_what_up_will_refuse(tmp_path, capsys):
    line = "gcloud compute instances create lab --machine-type tpu7x-standard-4t --provisioning-model SPOT"
    config = tmp_path / "tpuvm.yaml"
    flags = ["--flex-start", "--boot-disk-size", "1TB", "-c", str(config)]
    tpuvm.main(["init", "--from-gcloud", line, *flags], standalone_mode=False)
    written = yaml.safe_load(config.read_text())
    assert (written["flex_start"], written["boot_disk_size"], written.get("spot")) == (True, "1TB", None)
    assert "needs `max_lifetime`" in capsys.readouterr().err
