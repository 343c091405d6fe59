"""Every catalog environment, installed through `up`. Each has its own cache, which goes with it."""

import shutil
from pathlib import Path

import pytest

from provision.catalog.accelerators import chips
from provision.catalog.environments import Environment, all_environments, choose_environment, spell_environment
from provision.environments.requirements import Requirements
from provision.environments.resolver import Resolver
from provision.environments.uv_errors import NotOnIndex
from provision.environments.uv_tool import Uv
from provision.resources import CHECK_SCRIPT
from tests.support.lab import Lab
from tests.support.pythons import fill_mirror, search_path_with_only
from tests.support.servers import serving_folder

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(3600)]
NEWEST = {choose_environment(spell_environment(alias), None).name: alias for alias in ("pt-2.x", "tf-2.x", "jax")}


@pytest.fixture
def lab(scratch):
    lab = Lab(scratch, scratch / "cache")
    for script in (CHECK_SCRIPT, *Path(__file__).parent.glob("*.sh"), Path(__file__).with_name("compile_for.py")):
        shutil.copy(script, lab.project)
    yield lab
    lab.close()


def confined_check(environment):
    """As `setup`, this comes before the check: a framework's first run is where it can reach nothing."""
    client, processes = environment.hosts == "pod", 2 if environment.framework == "jax" else 1
    line = f"bash confined.sh bash run_check.sh {environment.framework} {processes} {str(client).lower()}"
    if client:
        line = f"TPU_LOAD_LIBRARY=0 {line}"
    return f'if [ "$TPUVM_WORKER" = 0 ]; then {line}; fi'


@pytest.mark.parametrize("name", all_environments())
def test_installs_and_passes_its_check(lab, scratch, name):
    environment = all_environments()[name]
    module = {"none": "sys", "torch_tpu": "torch"}.get(environment.framework, environment.framework)
    lab.write("train.py", f"import {module}\nprint('imported')\n")
    (mirror := scratch / "mirror").mkdir()
    # As on Google: the worker has only Python 3.10, and uv must bring the pinned one.
    lab.workers_get(
        UV_PYTHON_SEARCH_PATH=search_path_with_only("3.10", scratch / "only"),
        UV_PYTHON_DOWNLOADS_JSON_URL=fill_mirror(mirror, environment.python),
    )
    with serving_folder(mirror) as url:
        lab.configure(setup=confined_check(environment), python_mirror=url)
        size = "v3-32" if environment.hosts == "pod" else "v3-8"
        if environment.chips and "v3" not in environment.chips:
            size = "v6e-8"
        asked = "tf-2.x" if environment.hosts == "pod" else NEWEST.get(name, name)
        result = lab.up("demo", "--type", size, "--env", asked, "--json", timeout=3000).json
    assert (result["env"], result["check"]["ok"]) == (name, True)
    assert result["check"]["summary"]
    lab("sync", "demo")
    assert lab("run", "demo", "--", "python", "train.py").out == "[0] imported\n"
    own = lab.worker_home(name="demo") / ".tpuvm"
    assert (own / "env/bin/python").resolve().is_relative_to(own / "python")
    if environment.framework == "torch_xla":
        (link,) = own.glob("env/lib/*/site-packages/torch_xla/lib/libpython*")
        assert link.resolve().is_relative_to(own / "python")
    if environment.hosts == "pod":  # the client looks its pod up in the TPU API, and fails late without these
        probe = "from tensorflow.python.tpu.client import client; print(client._GOOGLE_API_CLIENT_INSTALLED)"
        assert lab("run", "demo", "--", "bash", "confined.sh", "python", "-c", probe).out == "[0] True\n"
    lab("down", "demo", "--yes")
    assert lab.leftovers() == []


@pytest.mark.parametrize("name", [name for name, env in all_environments().items() if env.framework == "jax"])
def test_the_real_libtpu_compiles_for_each_chip(lab, name):
    environment = all_environments()[name]
    (pin,) = (pin for pin in environment.pins if pin.startswith("libtpu=="))
    try:
        resolver = Resolver(Uv(lab.folder), Requirements(lab.folder), use_catalog=False)
        resolver.resolve(Environment("libtpu", environment.python, pins=[pin]), [])
    except NotOnIndex as refusal:
        pytest.skip(f"needs the real libtpu, and {refusal.message}")
    lab.configure(env=name, setup=f"uv pip install --quiet {pin} && {confined_check(environment)}")
    lab.up(timeout=3000)
    targets = [
        f"{chip}:{next(t for t in chips()[chip].types() if t.chips == 4).topologies()[0]}" for chip in environment.chips
    ]
    compiled = lab("run", "--", "bash", "confined.sh", "python", "compile_for.py", *targets).out
    assert compiled.splitlines() == [f"[0] {target} tpu True" for target in targets]
