"""`doctor --log`. The messages are what the programs print; the lines around them are made up."""

import tracemalloc

import pytest

from provision.doctor import knowledge, logs

CASES = [
    ("boot-disk-full", "OSError: [Errno 28] No space left on device"),
    ("data-disk-attach", "pd-balanced disk type cannot be used by ct6e-standard-4t machine type."),
    ("dpkg-lock", "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 912 (unattended-upgr)"),
    ("hbm-oom", "XlaRuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space hbm."),
    ("host-oom", "RuntimeError: DataLoader worker (pid 77) is killed by signal: Killed."),
    ("host-oom", "train.sh: line 4: 8812 Killed                  python train.py"),
    ("hung-job", "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):"),
    ("libpython-missing", "ImportError: libpython3.12.so.1.0: cannot open shared object file: No such file or directory"),
    ("libtpu-mismatch", "Unexpected PJRT_Client_Create_Args size: expected 72, got 88."),
    ("libtpu-mismatch", "F tpu_ops.inc:9] ConfigureDistributedTpuOp_DoWork not available in this library."),
    ("libtpu-missing", "RuntimeError: Failed to open /env/libtpu/libtpu.so: cannot open shared object file"),
    ("libtpu-missing", "A Google TPU may be present on this machine, but either a TPU-enabled jaxlib or libtpu is not installed."),
    ("no-capacity", 'There is no more capacity in the zone "us-east5-b"'),
    ("no-capacity", "Insufficient reserved capacity. Contact customer support to increase your reservation."),
    ("numpy-2", "A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.3.1 as it may crash."),
    ("pod-partial-launch", "UserWarning: TPU backend initialization is taking more than 60.0 seconds."),
    ("preempted-leftover", 'ERROR: This TPU has terminal state "PREEMPTED", so it cannot be used anymore.'),
    ("quota-exceeded", "Quota limit 'TPUV5PPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 0 in zone us-east5-a."),
    ("ssh-agent", "Could not open a connection to your authentication agent."),
    ("ssh-host-key-changed", "@    WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED!     @"),
    ("ssh-key-rejected", "me@203.0.113.7: Permission denied (publickey).\n[/usr/bin/ssh] exited with return code [255]."),
    ("ssh-unreachable", "ssh: connect to host 203.0.113.7 port 22: Connection timed out"),
    ("stale-lockfile", "libtpu.so already in use by another process probably owned by another user.\nNo GPU/TPU found, falling back to CPU."),
    ("tensorflow-grabs-libtpu", "F init_fns.inc:100] TpuEmbeddingEngine_ConfigureHost not available in this library."),
    ("tf-pod-env", "RuntimeError: TPU cores on each host is not same. This should not happen!"),
    ("torch-abi-mismatch", "ImportError: /env/_XLAC.cpython-312-x86_64-linux-gnu.so: undefined symbol: _ZN5torch8autograd"),
    ("tpu-busy", "ABORTED: The TPU is already in use by process with pid 4242.\nA Google TPU may be present on this machine"),
    ("tpu-busy", "open(/dev/vfio/2): Device or resource busy: Couldn't open iommu group /dev/vfio/2"),
    ("tpu-device-missing", "TPU initialization failed: No jellyfish device found."),
    ("tpu-logs-permission", "Could not open the log file '/tmp/tpu_logs/tpu_driver.w-0.me.log.INFO.1': Permission denied"),
    ("wheel-unavailable", "ERROR: No matching distribution found for jax[tpu]==0.10.2"),
    ("wrong-runtime-version", "INTERNAL: Failed to get global TPU topology."),
    ("wrong-runtime-version", '  File "/env/torch_xla/core/xla_model.py", line 9\nValueError: range() arg 3 must not be zero'),
]  # fmt: skip
HEALTHY = """\
WARNING:root:libtpu.so and TPU device found. Setting PJRT_DEVICE=TPU.
E0000 cuda_dnn.cc:8310] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN
Waiting for cache lock: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 9
step 10 loss 0.31 validation error: 0.12 mean_squared_error: 0.4
0 workers were killed
Quota is fine; preemptible: true
"""


def kinds_in(content, size=1 << 20):
    chunks = (content[start : start + size] for start in range(0, len(content), size))
    return [finding.id for finding in logs.explain(chunks).findings]


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_a_message_names_its_cause_however_it_was_pasted(kind, text):
    log = f"{HEALTHY}{text}\n{HEALTHY}"
    found = kinds_in(log.encode())
    assert found[0] == kind and len(found) <= 4
    coloured = "".join(f"[12] \x1b[1;31m{line[:9]}\x1b[0m{line[9:]}\r\n" for line in log.splitlines()).encode()
    for pasted in (
        coloured,
        log.encode("utf-16"),
        b"\xff\x00" + log.encode().replace(b"e", b"e\x80"),
        log.upper().encode(),
    ):
        assert kinds_in(pasted) == found
    assert kinds_in(coloured, size=7) == found


def test_each_signature_matches_what_the_manual_shows_and_names_known_kinds():
    for signature in knowledge.signatures():
        assert 0 < len(signature.causes) <= 4 and set(signature.causes) <= set(knowledge.kinds())
        assert signature.causes[0] in kinds_in(f"{signature.under}\n{signature.shown or signature.text}".encode())


def test_several_causes_are_ranked_and_told_apart():
    findings = logs.explain([b"A Google TPU may be present on this machine"], "lab").findings
    assert [(one.id, one.severity) for one in findings] == [
        ("libtpu-missing", "error"), ("tpu-busy", "info"), ("stale-lockfile", "info"),
    ]  # fmt: skip
    assert "To tell: `tpuvm doctor lab` names the process" in findings[1].message


def test_healthy_and_unknown(user):
    user.write("healthy.log", HEALTHY)
    assert user("doctor", "--log", "healthy.log", "--json").json["findings"] == []
    user.write(
        "own.log", "Traceback (most recent call last):\n  File 'a.py'\nValueError: range() arg 3 must not be zero"
    )
    assert "unknown to tpuvm" in user("doctor", "--log", "own.log", code=1).out
    with open(user.write("known.log", CASES[0][1])) as known:
        assert "[boot-disk-full]" in user.start("doctor", "--log", "-", stdin=known).communicate()[0]
    assert "No such file" in user("doctor", "--log", "absent.log", code=2).err


@pytest.mark.parametrize("filler", [b"step 12 loss 0.5\n", b"x"])
def test_memory_does_not_grow_with_the_log(filler):
    chunks = [filler * (100_000 // len(filler))] * 300 + [b"No space left ", b"on device"]
    tracemalloc.start()
    found = logs.explain(iter(chunks)).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [one.id for one in found] == ["boot-disk-full"] and peak < 3_000_000
