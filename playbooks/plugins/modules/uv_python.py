#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: uv_python
short_description: Install uv and a Python
description: uv comes from its wheel on the package index, hash checked. It installs the Python if none is found.
options:
  version: {description: The Python version., type: str, required: true}
  mirror: {description: Where to download Python., type: str, default: ""}
  uv_version: {description: The release of uv., type: str, required: true}
  uv_sha256: {description: The SHA-256 of its wheel., type: str, required: true}
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pythons import has_uv, provide
from ..module_utils.worker import answer, find_python


def install(module: AnsibleModule) -> dict[str, Any]:
    missing = not (has_uv(module.params["uv_version"]) and find_python(module.params["version"]))
    if missing and not module.check_mode:
        provide(**module.params)
    return {"changed": missing}


if __name__ == "__main__":
    ARGUMENTS = {
        **{name: {"type": "str", "required": True} for name in ("version", "uv_version", "uv_sha256")},
        "mirror": {"type": "str", "default": ""},
    }
    answer(AnsibleModule(ARGUMENTS, supports_check_mode=True), install)
