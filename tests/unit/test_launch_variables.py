import pytest

from provision.catalog.accelerators import find_type
from provision.catalog.environments import spell_environment
from provision.configure.launch_variables import Hardware, for_torch_tpu_alone, for_worker, known_in_advance


def variables(framework, name, backend="compute-engine", index=0, topology=""):
    accelerator = find_type(name)
    addresses = [f"10.0.0.{number}" for number in range(accelerator.workers)]
    return for_worker(framework, Hardware(accelerator, backend, topology), addresses, index)


@pytest.mark.parametrize(
    ("name", "topology", "per_host", "world_size"),
    [
        ("v6e-1", "1,1,1", 1, None),
        ("v5e-8", "2,4,1", 8, None),
        ("v6e-32", "4,8,1", 4, "32"),
        ("v5p-16", "2,2,2", 4, "8"),
        ("tpu7x-8", "2,2,1,2", 8, None),
        ("tpu7x-16", "2,2,2,2", 8, "16"),
    ],
)
def test_torch_tpu_is_told_the_shape_and_an_address_for_each_device(name, topology, per_host, world_size):
    given = variables("torch_tpu", name)
    assert (given["TORCH_TPU_TOPOLOGY"], given.get("WORLD_SIZE")) == (topology, world_size)
    assert given["PET_NPROC_PER_NODE"] == str(per_host)
    assert len(set(given["TORCH_TPU_SLICEBUILDER_ADDRESSES"].split(","))) == find_type(name).devices


def test_torchrun_gets_each_workers_place_and_the_addresses_are_in_rank_order():
    given = variables("torch_tpu", "v6e-16", "tpu-api", index=2)
    assert (given["PET_NNODES"], given["PET_NODE_RANK"], given["PET_MASTER_ADDR"]) == ("4", "2", "10.0.0.0")
    assert given["TORCH_TPU_SLICEBUILDER_ADDRESSES"].split(",")[2 * 4 + 1] == "10.0.0.2:8071"


def test_alone_replaces_everything_that_describes_the_pod():
    alone = for_torch_tpu_alone(find_type("tpu7x-16"))
    assert set(variables("torch_tpu", "tpu7x-16")) - set(alone) == {"MASTER_PORT", "PET_MASTER_PORT"}
    assert (alone["TORCH_TPU_TOPOLOGY"], alone["WORLD_SIZE"], alone["PET_NNODES"]) == ("2,2,1,2", "8", "1")


@pytest.mark.parametrize(
    ("name", "topology", "hosts", "chips"),
    [
        ("v6e-1", "", "1,1,1", "1,1,1"),
        ("v6e-8", "", "1,1,1", "2,4,1"),
        ("v6e-32", "", "2,4,1", "2,2,1"),
        ("v5p-32", "", "1,1,4", "2,2,1"),
        ("v5p-512", "4x4x16", "2,2,16", "2,2,1"),
    ],
)
def test_torch_xla_on_compute_engine_needs_no_metadata(name, topology, hosts, chips):
    given = variables("torch_xla", name, topology=topology)
    assert (given["TPU_HOST_BOUNDS"], given["TPU_CHIPS_PER_HOST_BOUNDS"]) == (hosts, chips)
    assert (given["TPU_SKIP_MDS_QUERY"], given["TPU_ACCELERATOR_TYPE"], given["TPU_WORKER_ID"]) == ("1", name, "0")
    assert len(given["TPU_WORKER_HOSTNAMES"].split(",")) == find_type(name).workers


@pytest.mark.parametrize(("framework", "backend"), [("jax", "compute-engine"), ("torch_xla", "tpu-api")])
def test_a_framework_that_finds_its_slice_is_told_nothing(framework, backend):
    assert variables(framework, "v6e-16", backend) == {}


def test_a_dry_run_shows_no_placeholder():
    shown = known_in_advance("torch_tpu", Hardware(find_type("v6e-16"), "tpu-api"))
    assert shown["WORLD_SIZE"] == "16" and "MASTER_ADDR" not in shown and "MASTER_PORT" not in shown


@pytest.mark.parametrize("typed", ["torch-tpu", "torch_tpu", "TorchTPU", "pytorch-tpu"])
def test_the_environment_is_found_as_people_write_it(typed):
    assert spell_environment(typed) == "torch-tpu"
