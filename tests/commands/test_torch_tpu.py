"""A PyTorch project for TPU7x is locked with TorchTPU, and with no request for libtpu."""

import yaml


def locked(user):
    user("lock")
    lock = yaml.safe_load((user.project / "tpuvm.lock").read_text())
    return {package["name"]: package for package in lock["packages"]}


def test_the_project_chooses_its_torch_within_what_torch_tpu_accepts(user, uv_cache):
    user.variables["UV_CACHE_DIR"] = str(uv_cache)
    user.write("requirements.txt", "torch==2.12.0\n")
    assert "env: torch-tpu" in user("init", "--type", "tpu7x-16").out
    packages = locked(user)
    assert (packages["torch"]["version"], packages["libtpu"]["version"]) == ("2.12.0", "0.0.53.3")
    assert packages["libtpu"]["hashes"] and "torch-tpu" in packages

    user.write("requirements.txt", "torch==2.9.0\n")
    assert "torch" in user("lock", code=2).err
