from __future__ import annotations

DOCUMENTATION = """
name: lock
short_description: Read a tpuvm.lock, or that of a catalog environment
description: A lock that does not match its own digest is refused.
options:
  path: {description: A tpuvm.lock. A relative path starts where Ansible was run., type: str, default: ""}
  env: {description: "A catalog name, or C(jax), C(pt-2.x) or C(tf-2.x) for the newest.", type: str, default: base}
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import yaml
from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

_FORMAT = 2
_CATALOG = Path(__file__).resolve().parents[2] / "roles/environment/files/catalog"
_NEWEST = {"jax": "jax-", "pt-2.x": "pt-", "tf-2.x": "tf-"}


def in_catalog(env: str) -> Path:
    names = sorted((path.stem for path in _CATALOG.glob("*.lock")), key=lambda n: list(map(int, re.findall(r"\d+", n))))
    wanted = env.strip().lower()
    fitting = [name for name in names if name == wanted or (wanted in _NEWEST and name.startswith(_NEWEST[wanted]))]
    if not fitting:
        raise AnsibleError(f"tpuvm_env: there is no {env!r}; choose from {', '.join([*_NEWEST, *sorted(names)])}")
    return _CATALOG / f"{fitting[-1]}.lock"


def read(path: Path) -> dict[str, Any]:
    try:
        lock = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if lock["format"] > _FORMAT:
            raise AnsibleError(f"tpuvm_lock: {path} is from a newer tpuvm; upgrade this collection")
        contents = {key: lock[key] for key in ("environment", "indexes", "packages")}
        if hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest() == lock["digest"]:
            return dict(lock)
    except OSError as error:
        raise AnsibleError(f"tpuvm_lock: cannot read {path.absolute()}: {error.strerror}") from None
    except (yaml.YAMLError, KeyError, TypeError):
        pass
    raise AnsibleError(f"tpuvm_lock: {path} is not a lock, or was edited; write it again with `tpuvm lock --upgrade`")


class LookupModule(LookupBase):  # type: ignore[misc,unused-ignore]
    def run(self, terms: Any, variables: Any = None, **options: Any) -> list[dict[str, Any]]:
        self.set_options(direct=options)
        path = self.get_option("path")
        return [read(Path(path).expanduser() if path else in_catalog(self.get_option("env")))]
