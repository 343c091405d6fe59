"""Bad input exits 2 before any cloud call. These users have no cloud that would answer one."""

GOOGLE = {"CLOUDSDK_CORE_PROJECT": "some-project", "CLOUDSDK_AUTH_ACCESS_TOKEN": "unused"}


def test_every_problem_is_reported_at_once(user):
    user.write("tpuvm.yaml", "zome: us-central1-a\nspot: perhaps\nsecrets: [MISSING_TOKEN]\nrequirements: none.txt\n")
    flags = ["--type", "v3-16", "--env", "A=secret", "--zone", "europe-west-4a"]
    err = user("up", "My_Lab", *flags, env=GOOGLE, code=2).err
    for expected in ("8 problems", "v3-32", "variables", "europe-west4-a", "my-lab", "try zones", "true or false"):
        assert expected in err
    assert "MISSING_TOKEN" in err and "none.txt" in err and "=secret" not in err


def test_force_overrides_a_runtime_version(lab):
    flags = ["--type", "v6e-8", "--runtime-version", "tpu-ubuntu2204-base", "--force", "--dry-run", "--json"]
    assert lab.up("lab", *flags).json["runtime_version"] == "tpu-ubuntu2204-base"


def test_messages_cannot_steer_the_terminal(user):
    user.write("tpuvm.yaml", 'workdir: "\\e]0;title\\a"\n')
    err = user("up", env=GOOGLE, code=2).err
    assert "title" in err and "\x1b" not in err


def test_a_command_without_the_dashes(user):
    assert "goes after `--`" in user("run", "lab", "python", "train.py", code=2).err
