"""`mounts` on the local cloud, whose workers have no sudo. tests/system mounts real buckets."""

import json
import os

from tests.support.lab import ZONE

ACCOUNT = "100000000000-compute@developer.gserviceaccount.com"


def test_what_cannot_be_mounted_is_refused_before_billing(bare):
    def refusal(mount, **settings):
        bare.configure(mounts=[{"mount": "/data", **mount}], **{"zone": ZONE, **settings})
        return " ".join(bare.up(code=2).err.split())

    assert "there is no bucket gs://absent to mount on /data" in refusal({"bucket": "gs://absent/c4"})

    bare("local", "bucket", "data-europe-west4", "--workers", "read")
    assert "no bucket gs://data-us-central1" in refusal({"bucket": "gs://data-{region}"}, zone="us-central1-a")

    writable = {"bucket": "gs://data-europe-west4", "read_only": False}
    assert f"--member serviceAccount:{ACCOUNT} --role roles/storage.objectUser" in refusal(writable)
    bare("local", "bucket", "data-europe-west4", "--workers", "write")
    assert "`scopes` does not let workers write" in refusal(writable, scopes=["devstorage.read_only"])
    assert bare.mutations() == []

    # Someone who may not look at the bucket is not stopped, since the workers' rights are another matter.
    bare("local", "bucket", "data-europe-west4", "--user", "none")
    bare.configure(mounts=[{"mount": "/data", **writable}], zone=ZONE)
    bare.up("--dry-run")
    bare("local", "bucket", "data-europe-west4", "--user", "read")
    bare.configure(mounts=[{"mount": "/data", "bucket": "gs://data-{region}/typo"}], zone=ZONE)
    assert "gs://data-europe-west4/typo holds nothing" in bare.up("--dry-run").err


def test_a_worker_without_sudo_says_so_and_a_dead_mount_is_seen(quick):
    quick("local", "bucket", "data")
    quick.configure(mounts=[{"bucket": "gs://data", "mount": "/data"}])
    assert "`mounts` needs admin rights" in quick.up(code=1).err
    quick.configure()
    quick.up()
    assert quick.up("--json").json["changes"] == []

    entry = {"bucket": "gs://data", "mount": "/data", "read_only": True, "unit": "a.service", "users": [os.getuid()]}
    (quick.root() / "etc/tpuvm").mkdir()
    (quick.root() / "etc/tpuvm/mounts.json").write_text(json.dumps({"format": 1, "mounts": [entry]}))
    (finding,) = quick("check", "--json", code=1).json["findings"]
    assert finding["id"] == "mount-dead" and "/data (gs://data) is not mounted" in finding["message"]
