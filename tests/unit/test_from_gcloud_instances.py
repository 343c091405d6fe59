"""`init --from-gcloud` on Compute Engine's lines, flex-start and reservations."""

import pytest

from provision.errors import BadInput
from provision.spec.from_gcloud import convert
from provision.spec.model import Spec

CREATE = "gcloud compute instances create lab --machine-type=tpu7x-standard-4t"
QUEUE = "gcloud alpha compute tpus queued-resources create lab"
GOOGLES = "--image-project=ubuntu-os-accelerator-images --image-family=ubuntu-accel-2404-amd64-tpu-tpu7x"


@pytest.mark.parametrize(
    ("flags", "settings", "dropped"),
    [
        (f"{GOOGLES} --maintenance-policy TERMINATE --boot-disk-type=hyperdisk-balanced", {}, []),
        ("--machine-type ct6e-standard-8t --threads-per-core=1", {"type": "v6e-8"}, []),
        ("--machine-type zones/z/machineTypes/ct5p-hightpu-4t", {"type": "v5p-8"}, []),
        ("--provisioning-model=SPOT --instance-termination-action=DELETE", {"spot": True}, []),
        ("--preemptible --instance-termination-action=STOP", {"spot": True}, ["--instance-termination-action"]),
        (
            "--provisioning-model=FLEX_START --max-run-duration=1d2h --request-valid-for-duration=2h",
            {"flex_start": True, "max_lifetime": "1d2h", "wait": "2h"},
            [],
        ),
        (
            "--provisioning-model=RESERVATION_BOUND --reservation-affinity=specific --reservation=r",
            {"reservation": "r"},
            [],
        ),
        (
            "--boot-disk-size 200GB --image-family f --image-project other",
            {"boot_disk_size": "200GB", "boot_image": "projects/other/global/images/family/f"},
            [],
        ),
        ("--image=i --image-project=$UNSET_PROJECT", {}, ["--image"]),
        (
            "--network=n --subnet s --no-address --tags=a,b --labels=k=v --metadata=m=1",
            {"network": "n", "subnetwork": "s", "internal_ips": True, "tags": ["a", "b"]}
            | {"labels": {"k": "v"}, "metadata": {"m": "1"}},
            [],
        ),
        (
            "--service-account=a@b.c --scopes=storage-rw,cloud-platform",
            {"service_account": "a@b.c", "scopes": ["devstorage.read_write", "cloud-platform"]},
            [],
        ),
        (
            "--network-interface=nic-type=GVNIC,subnet=s,no-address --shielded-vtpm "
            "--create-disk=auto-delete=yes,boot=yes,image=projects/p/global/images/i,size=300",
            {"subnetwork": "s", "internal_ips": True, "boot_image": "projects/p/global/images/i"}
            | {"boot_disk_size": "300"},
            [],
        ),
        (
            "--disk=name=data,mode=ro --create-disk=name=new,size=10",
            {"disks": [{"name": "data", "mount": "/mnt/disks/data", "read_only": True}]},
            ["--create-disk"],
        ),
    ],
)
def test_an_instances_create_line(flags, settings, dropped):
    conversion = convert(f"gcloud compute instances create bastion --machine-type e2-small\n{CREATE} {flags}")
    assert conversion.settings == {"name": "lab", "type": "tpu7x-8", "backend": "compute-engine", **settings}
    assert [line.partition(":")[0] for line in conversion.dropped] == dropped
    Spec.model_validate(conversion.settings)


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--provisioning-model=flex-start --max-run-duration=4h", {"flex_start": True, "max_lifetime": "4h"}),
        ("--reserved --reservation r", {"reservation": "r"}),
        ("--reservation-host-project=other --reservation=r", {"reservation": "projects/other/reservations/r"}),
    ],
)
def test_flex_start_and_reservations_on_the_tpu_api(flags, settings):
    conversion = convert(f"{QUEUE} {flags}")
    assert (conversion.settings, conversion.dropped) == ({"name": "lab", "queued": True, **settings}, [])


@pytest.mark.parametrize(("flags", "said"), [("--machine-type=n2-standard-8", "not a TPU"), ("", "no --machine-type")])
def test_an_ordinary_vm_is_refused(flags, said):
    with pytest.raises(BadInput, match=said):
        convert(f"gcloud compute instances create lab {flags}")
