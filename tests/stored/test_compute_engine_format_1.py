"""A binding to Compute Engine, and the description that marks our resources there, still open."""

import shutil
from pathlib import Path

from provision.cloud.gce.marks import Mark
from provision.state import bindings

STORED = Path(__file__).with_name("compute-engine-1")


def test_the_binding_names_its_back_end_in_a_format_that_the_first_release_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))
    shutil.copy(STORED / "binding.json", bindings.slice_folder("lab"))
    binding = bindings.load("lab")
    assert (binding.backend, binding.zone, binding.to_stored()["format"]) == ("compute-engine", "us-central1-c", 2)


def test_the_description_says_whose_slice_it_is():
    mark = Mark.of({"description": (STORED / "description.txt").read_text().strip()})
    image = "projects/my-project/global/images/mine"
    assert mark == Mark("lab", "us-central1-c", "ada", "tpu7x-16", is_pod=True, queued=True, boot_image=image)
