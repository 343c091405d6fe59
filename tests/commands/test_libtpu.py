"""A TPU worker gets libtpu and a CPU worker does not. A small wheel on a loopback index stands in for it."""

import pytest

from tests.support import forked
from tests.support.lab import TPUVM
from tests.support.packages import write_wheel
from tests.support.servers import serving_index

HAS_LIBTPU = "python -c 'import importlib.util as u; print(bool(u.find_spec(\"libtpu\")))'"


@pytest.fixture
def wheels(scratch):
    write_wheel(scratch / "index", "pip", "99.0")
    return write_wheel(scratch / "index", "libtpu", "0.0.1", files={"libtpu/libtpu.so": ""}).parent


@pytest.mark.usefixtures("quick")
def test_only_a_tpu_worker_gets_libtpu_also_from_a_cpu_workers_image(lab, wheels):
    refused = []
    with serving_index(wheels, refused) as url:
        lab.configure(requirements=[f"--index-url {url}/simple", "libtpu"], image_store=str(lab.folder / "store"))
        lab("lock")
        refused.append("libtpu")
        assert "libtpu: a CPU worker never loads it" in lab.up().out
        assert lab.up("--json").json["left_out"] == ["libtpu"] and lab.sh(HAS_LIBTPU) == ["False"]
        lab("image", "save", "partial")
        assert next((lab.folder / "store/names").glob("lock-*")).name.endswith("-cpu")

        lab.workers_get(TPUVM_PLATFORM="")
        assert f"the package index {url}/simple refuses libtpu (403" in lab.up("tpu", code=1).err
        lab.command = TPUVM  # a failed restore uses up its unpacked image, so Ansible has to be the first to try
        assert "CPU worker, without libtpu, which a TPU" in lab("up", "tpu", "--image", "partial", code=1).err
        lab.command = forked.QUICK
        refused.clear()
        assert lab("up", "tpu", "--image", "partial", "--json").json["left_out"] == []
        assert lab.sh(HAS_LIBTPU, "tpu") == ["True"]


def test_an_index_that_refuses_or_lacks_a_package_is_named(user, wheels):
    with serving_index(wheels, ["libtpu"]) as url:
        for name, expected in (("libtpu", f"{url}/simple refuses libtpu (403"), ("absent", "has no absent")):
            user.configure(requirements=[f"--index-url {url}/simple", name])
            err = user("lock", code=2).err
            assert expected in err and "conflict" not in err and "loosen" not in err
