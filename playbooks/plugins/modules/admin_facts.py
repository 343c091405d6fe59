#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: admin_facts
short_description: Tell whether this login has admin rights
description: Decided by C(sudo -n true) alone, never by user id.
options:
  needed_for: {description: What cannot be done without them., type: str, default: ""}
"""

import os
import shutil
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import Failure, answer, attempt


def probe(module: AnsibleModule) -> dict[str, Any]:
    result = attempt(["sudo", "-n", "true"]) if shutil.which("sudo") else None
    granted = result is not None and result.returncode == 0
    if module.params["needed_for"] and not granted:
        refusal = result.stderr.strip() if result else "there is no sudo"
        raise Failure(
            f"`{module.params['needed_for']}` needs admin rights, and `sudo -n true` fails for this login ({refusal}). "
            "Remove that setting, or use a login with sudo."
        )
    return {
        "granted": granted,
        "root": os.environ.get("TPUVM_SYSTEM_ROOT", "/"),  # This is read here, since sudo drops variables.
        "notice": "" if granted else "no admin rights, so system tuning was skipped",
    }


if __name__ == "__main__":
    answer(AnsibleModule({"needed_for": {"type": "str", "default": ""}}, supports_check_mode=True), probe)
