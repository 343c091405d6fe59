import pytest
import yaml

from provision.errors import BadInput
from provision.spec.from_gcloud import convert

SCRIPT = """#!/bin/bash\r
# don't forget the quota\r
export ZONE=europe-west4-b\r
NAME="lm-${SIZE:-64}"\r
until gcloud alpha compute tpus tpu-vm create $NAME \\\r
    --zone $ZONE --accelerator-type=v5litepod-64 \\ \r
    --version='v2-alpha-tpuv5-lite' --spot --project=$UNSET_PROJECT\r
    --range=10.0.0.0/29 --shielded-secure-boot --metadata=startup-script='echo a # b' 2>&1 | tee log; do sleep 9; done\r
"""


def test_a_script():
    conversion = convert(SCRIPT)
    assert conversion.settings == {
        "name": "lm-64",
        "zone": "europe-west4-b",
        "type": "v5litepod-64",
        "runtime_version": "v2-alpha-tpuv5-lite",
        "spot": True,
        "metadata": {"startup-script": "echo a # b"},
    }
    assert [line.partition(":")[0] for line in conversion.dropped] == ["--project", "--range", "--shielded-secure-boot"]


def test_a_queued_resource_is_named_after_its_node():
    line = "gcloud compute tpus queued-resources create --spot ask --node-id lab --valid-until-duration 6h"
    assert convert(line).settings == {"queued": True, "spot": True, "name": "lab", "wait": "6h"}


@pytest.mark.parametrize("text", ["gcloud compute instances create x", "gcloud compute tpus tpu-vm create 'x"])
def test_what_is_not_a_create_line(text):
    with pytest.raises(BadInput):
        convert(text)


def test_init_writes_it_once_and_names_what_it_dropped(user):
    assert "Not carried over: --range" in user("init", "--from-gcloud", SCRIPT).err
    written = yaml.safe_load((user.project / "tpuvm.yaml").read_text())
    assert (written["name"], written["zones"]) == ("lm-64", ["europe-west4-b"])
    assert "--force" in user("init", code=2).err
    user("init", "--force")
    assert user("lock", "--json").json["env"] == "base"
