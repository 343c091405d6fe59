"""Bad input exits 2 before any cloud call. These users have no cloud that would answer one."""

import pytest

GOOGLE = {"CLOUDSDK_CORE_PROJECT": "some-project", "CLOUDSDK_AUTH_ACCESS_TOKEN": "unused"}


def test_every_fault_is_reported_at_once(user):
    user.write("tpuvm.yaml", "zome: us-central1-a\nspot: perhaps\nsecrets: [MISSING_TOKEN]\nrequirements: none.txt\n")
    flags = ["--type", "v3-16", "--env", "A=secret", "--zone", "europe-west-4a"]
    err = user("up", "My_Lab", *flags, env=GOOGLE, code=2).err
    for expected in ("8 problems", "v3-32", "variables", "europe-west4-a", "my-lab", "try zones", "true or false"):
        assert expected in err
    assert "MISSING_TOKEN" in err and "none.txt" in err and "=secret" not in err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--type tpu7x-8", "Compute Engine and GKE"),
        ("--type v6e-8 --runtime-version tpu-ubuntu2204-base", "try --runtime-version v2-alpha-tpuv6e"),
        ("--type v3-8 --env pt-2.9 --runtime-version tpu-vm-base", "needs 2.35"),
        ("--type v3-32 --env tf-2.20", "try --env tf-2.18"),
        ("--type v4-32 --topology 2x4x2", "try 2x2x4"),
        ("--type v3-8 --slices 2", "v4 or later"),
        ("--type v3-8 --spot --reserved", "exclude each other"),
        ("--type v3-8 --wait 6", "give its unit"),
    ],
)
def test_settings_that_cannot_work(user, flags, expected):
    assert expected in user("up", "lab", *flags.split(), env=GOOGLE, code=2).err


def test_force_overrides_a_runtime_version(lab):
    flags = ["--type", "v6e-8", "--runtime-version", "tpu-ubuntu2204-base", "--force", "--dry-run", "--json"]
    assert lab.up("lab", *flags).json["runtime_version"] == "tpu-ubuntu2204-base"


def test_messages_cannot_steer_the_terminal(user):
    user.write("tpuvm.yaml", 'workdir: "\\e]0;title\\a"\n')
    err = user("up", env=GOOGLE, code=2).err
    assert "title" in err and "\x1b" not in err


@pytest.mark.parametrize("verb", ["down", "status", "stop", "sync", "ssh", "check"])
def test_a_name_cannot_lead_out_of_our_folders(user, verb):
    assert "cannot name a slice" in user(verb, "../../escape", env=GOOGLE, code=2).err
    assert not (user.folder / "escape").exists()


def test_a_command_without_the_dashes(user):
    assert "goes after `--`" in user("run", "lab", "python", "train.py", code=2).err
