"""Plain REST calls to the local cloud's Compute Engine, with requests written apart from tpuvm's own."""

import copy

import requests

from tests.support.lab import PROJECT, wait_until

ZONE = "us-central1-c"
IN_ZONE, IN_REGION = f"zones/{ZONE}", "regions/us-central1"
TPU7X = "tpu7x-standard-4t"
IMAGES = "projects/ubuntu-os-accelerator-images/global/images/family/"
CLOUD_PLATFORM = "https://www.googleapis.com/auth/cloud-platform"
SPOT = {"provisioningModel": "SPOT", "instanceTerminationAction": "DELETE"}
SPOT_IN_GROUP = {"provisioningModel": "SPOT", "instanceTerminationAction": "STOP"}


def lifetime(seconds, model="STANDARD"):
    duration = {"seconds": str(seconds)}
    return {"provisioningModel": model, "instanceTerminationAction": "DELETE", "maxRunDuration": duration}


def boot_disk(auto_delete=True, **parameters):
    image = IMAGES + "ubuntu-accel-2404-amd64-tpu-tpu7x"
    return {"boot": True, "autoDelete": auto_delete, "initializeParams": {"sourceImage": image, **parameters}}


def properties(machine_type=TPU7X, scheduling=None, metadata=None, **fields):
    items = [{"key": key, "value": value} for key, value in (metadata or {}).items()]
    return {
        "machineType": machine_type,
        "disks": [boot_disk()],
        "networkInterfaces": [{"network": "global/networks/default", "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "serviceAccounts": [{"email": "default", "scopes": [CLOUD_PLATFORM]}],
        "scheduling": {"onHostMaintenance": "TERMINATE", **(scheduling or {})},
        "metadata": {"items": items},
        **copy.deepcopy(fields),
    }


def instance(name, machine_type=TPU7X, **fields):
    return {"name": name, **properties(f"{IN_ZONE}/machineTypes/{machine_type}", **fields)}


def group(name, size=2, **fields):
    return {
        "name": name,
        "baseInstanceName": f"{name}-w-###[1]",
        "targetSize": size,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceTemplate": f"projects/{PROJECT}/{IN_REGION}/instanceTemplates/{name}",
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": f"projects/{PROJECT}/{IN_REGION}/resourcePolicies/{name}"},
        **fields,
    }


class Compute:
    def __init__(self, cloud, token=None):
        self.cloud, self.token = cloud, token or cloud.token

    def __call__(self, method, path, body=None, **query):
        """The reply, whether it is an error or not."""
        url = f"{self.cloud.url}compute/v1/projects/{PROJECT}/{path}"
        headers = {"Authorization": f"Bearer {self.token}"}
        return requests.request(method, url, json=body, params=query, headers=headers, timeout=150).json()

    def finish(self, operation):
        assert operation.get("kind") == "compute#operation", operation
        return self("POST", operation["selfLink"].partition(f"/{PROJECT}/")[2] + "/wait")

    def do(self, method, path, body=None, **query):
        done = self.finish(self(method, path, body, **query))
        assert (done["status"], done.get("error")) == ("DONE", None)
        return done

    def make_instance(self, name, *arguments, **fields):
        self.do("POST", f"{IN_ZONE}/instances", instance(name, *arguments, **fields))
        return self("GET", f"{IN_ZONE}/instances/{name}")

    def prepare_group(self, name, topology="2x2x2", **fields):
        self.do("POST", f"{IN_REGION}/instanceTemplates", {"name": name, "properties": properties(**fields)})
        policy = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": topology}
        self.do("POST", f"{IN_REGION}/resourcePolicies", {"name": name, "workloadPolicy": policy})

    def make_group(self, name, **fields):
        self.prepare_group(name, **fields)
        self.do("POST", f"{IN_ZONE}/instanceGroupManagers", group(name))
        wait_until(lambda: self.slice_state(name) == "ACTIVE")

    def group_status(self, name):
        return self("GET", f"{IN_ZONE}/instanceGroupManagers/{name}")["status"]

    def slice_state(self, name):
        return self.group_status(name)["appliedAcceleratorTopologies"][0]["state"]

    def statuses(self, name):
        """The status of each of the group's VMs."""
        managed = self("POST", f"{IN_ZONE}/instanceGroupManagers/{name}/listManagedInstances")
        return [one["instanceStatus"] for one in managed.get("managedInstances", [])]

    def events(self, operation_type):
        """The ids of the VMs that this has happened to."""
        found = self("GET", f"{IN_ZONE}/operations", filter=f'operationType="{operation_type}"')
        return {operation["targetId"] for operation in found.get("items", [])}

    def metadata(self, name, key, worker=0):
        host = self.cloud.steer("inspect")["workers"][name][worker]["variables"]["GCE_METADATA_HOST"]
        return requests.get(
            f"http://{host}/computeMetadata/v1/{key}", headers={"Metadata-Flavor": "Google"}, timeout=30
        )

    def as_worker(self, name):
        token = self.metadata(name, "instance/service-accounts/default/token").json()["access_token"]
        return Compute(self.cloud, token)


def reason(reply):
    return reply["error"]["code"], reply["error"]["errors"][0]["reason"]
