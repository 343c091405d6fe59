"""A first tpuvm.yaml."""

from pathlib import Path
from typing import Any

import yaml

from provision.errors import BadInput, refuse
from provision.resources import render
from provision.spec.capabilities import backend_problems, flex_start_problems
from provision.spec.load import tier_conflicts
from provision.spec.model import Spec
from provision.spec.validation import validate

# These are shown as comments where they are not set.
_SUGGESTED: dict[str, Any] = {
    "name": "lab",
    "type": "v5e-8",
    "env": "jax",
    "project": "my-project",
    "zones": ["europe-west4-b", "us-central1-a"],
    "spot": True,
    "requirements": "requirements.txt",
    "python": "3.12",
    "apt": ["ffmpeg"],
    "variables": {"WANDB_PROJECT": "lm"},
    "secrets": ["WANDB_API_KEY"],
    "credentials": ["git", "huggingface"],
    "setup": "make kernels",
    "outputs": "gs://my-bucket/runs",
    "compile_cache": "gs://my-bucket/compile-cache",
    "idle_timeout": "30m",
}


def _entry(key: str, value: Any, active: bool) -> dict[str, Any]:
    text = yaml.safe_dump(
        {key: value}, default_flow_style=None if isinstance(value, list | dict) else False, sort_keys=False
    )
    return {"meaning": Spec.model_fields[key].description, "lines": text.splitlines(), "active": active}


def write_starter(path: Path, settings: dict[str, Any], overwrite: bool) -> list[str]:
    """Returns what has yet to be changed in the file before `up` takes it."""
    if path.exists() and not overwrite:
        raise BadInput(f"{path} exists already", hint="add --force to replace it")
    settings = {"zones" if key == "zone" else key: value for key, value in settings.items()}
    good, bad = validate(Spec, settings, path.parent)
    refuse([f"{key}: {problem}" for key in bad for problem in bad[key]])
    if "zones" in good:
        settings["zones"] = good["zones"]
    keys = [key for key in Spec.model_fields if key in settings or key in _SUGGESTED]
    entries = [_entry(key, settings.get(key, _SUGGESTED.get(key)), key in settings) for key in keys]
    path.write_text(render("tpuvm.yaml.j2", entries=entries), encoding="utf-8")
    spec = Spec.model_construct(**good)
    problems = [*tier_conflicts(good), *flex_start_problems(spec, spec.max_lifetime)]
    return problems + (backend_problems(spec, spec.accelerator) if spec.accelerator else [])
