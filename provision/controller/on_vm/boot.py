"""Start the controller as the user who installed it. The startup script holds this file, and runs it as root.

It has the standard library alone. Its arguments are the controller's folder and the VM's path in Compute Engine.
"""

import json
import os
import sys
import time
import urllib.request

ABANDONED_SECONDS = 3600


def is_installed_in_time(folder: str) -> bool:
    deadline = time.monotonic() + ABANDONED_SECONDS
    while not os.path.exists(os.path.join(folder, "python")):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def delete_this_vm(instance: str) -> None:
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    token_url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(token_url, headers={"Metadata-Flavor": "Google"}), timeout=60) as reply:
        headers = {"Authorization": f"Bearer {json.load(reply)['access_token']}"}
    endpoint = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "https://compute.googleapis.com")
    url = f"{endpoint.rstrip('/').removesuffix('/compute/v1')}/compute/v1/{instance}"
    opener.open(urllib.request.Request(url, headers=headers, method="DELETE"), timeout=60).close()


def main(folder: str, instance: str) -> None:
    if not is_installed_in_time(folder):
        delete_this_vm(instance)  # The command that made it was killed, and could not clean up.
        return
    owner = os.stat(folder)
    if owner.st_uid != os.getuid():
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    log = os.open(os.path.join(folder, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    python = os.path.join(folder, "python")
    os.execv(python, [python, "-m", "provision.controller.on_vm.main"])


if __name__ == "__main__":
    main(*sys.argv[1:])
