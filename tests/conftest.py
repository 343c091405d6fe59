import gc
import os
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import forked
from tests.support.lab import REPOSITORY, Lab, User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NOWHERE = "127.0.0.1:9"

# Under PYTHONDONTWRITEBYTECODE every run would compile every test, and the fork server would inherit the setting.
sys.dont_write_bytecode = False
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """A test that sets a timeout of its own is a long one. Those start first, so that none runs alone at the end."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


def pytest_collection_finish():
    gc.freeze()  # What is loaded by now stays, so no collection needs to look at it.


@pytest.fixture(scope="session", autouse=True)
def sealed_off(tmp_path_factory):
    """No test sees this machine's credentials or settings, and nothing looks for a metadata server."""
    scratch = tmp_path_factory.mktemp("user")
    # A background shell ignores the first and nohup the second, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.match(r"TPUVM_|CLOUDSDK_(?!CORE_CUSTOM_CA|PYTHON)|GOOGLE_|AWS_(?!CA_)|SSH_|STORAGE_EMULATOR", name):
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        for name, value in {
            **{f"GCE_METADATA_{part}": NOWHERE for part in ("HOST", "IP", "ROOT")},
            **{
                f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}": f"http://{NOWHERE}/"
                for api in ("TPU", "COMPUTE", "OSLOGIN", "CLOUDRESOURCEMANAGER")
            },
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS": f"https://{NOWHERE}/",
            "AWS_EC2_METADATA_DISABLED": "true",
            "CLOUDSDK_CONFIG": scratch / "gcloud",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "TPUVM_HOME": scratch / "tpuvm",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def uv_cache():
    return Path(os.environ.get("UV_CACHE_DIR") or REPOSITORY / ".cache/uv")


@pytest.fixture
def no_sleep(monkeypatch):
    """The test's own thread never sleeps. Other threads still do, since their loops would otherwise spin."""
    sleep, own_thread = time.sleep, threading.current_thread()

    def sleep_in_other_threads(seconds):
        if threading.current_thread() is not own_thread:
            sleep(seconds)

    monkeypatch.setattr(time, "sleep", sleep_in_other_threads)


@pytest.fixture
def scratch():
    """Removed at once, unlike tmp_path: environments are large."""
    with tempfile.TemporaryDirectory(prefix="tpuvm-test-") as folder:
        yield Path(folder)


@pytest.fixture
def user(scratch):
    return User(scratch)


@pytest.fixture
def lab(scratch, uv_cache):
    lab = Lab(scratch, uv_cache)
    yield lab
    lab.close()


@pytest.fixture
def bare(lab):
    """A lab whose `up` stops once it has logged in to every worker, for tests of the cloud's side."""
    lab.command = forked.BARE
    return lab


@pytest.fixture
def quick(lab):
    """A lab whose `up` needs no Ansible, for tests of what comes after it."""
    lab.command = forked.QUICK
    return lab


@pytest.fixture(scope="module")
def shared_lab():
    """For the tests of one module that make no slice."""
    with tempfile.TemporaryDirectory(prefix="tpuvm-test-") as folder:
        lab = Lab(folder)
        yield lab
        lab.close()


@pytest.fixture(scope="module")
def pod(uv_cache):
    """A v3-32 that is up, for the tests of one module to share. They carry its xdist group."""
    with tempfile.TemporaryDirectory(prefix="tpuvm-test-") as folder:
        lab = Lab(folder, uv_cache)
        lab.command = forked.QUICK
        try:
            lab.configure(type="v3-32")
            lab.write("train.py", "print('trained')\n")
            lab.up()
            yield lab
        finally:
            lab.close()


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """A user of a cloud in memory, for testing in-process what is decided about slices."""
    from tests.support.fake_lab import FakeLab

    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))
    monkeypatch.setattr("provision.state.keys.public_key", lambda: "ssh-ed25519 AAAA")
    monkeypatch.setattr("provision.workers.occupancy.running_work", lambda access: [])
    return FakeLab()
