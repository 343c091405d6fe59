"""Flags and names that are refused before any cloud call."""

import pytest

from provision.cli import tpuvm
from provision.errors import BadInput


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLOUDSDK_CORE_PROJECT", "some-project")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "unused")

    def refusal(*arguments):
        with pytest.raises(BadInput) as refused:
            tpuvm.main(arguments, standalone_mode=False)
        return f"{refused.value.message}; try {refused.value.hint}"

    return refusal


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--type tpu7x-12", "try tpu7x-16"),
        ("--type v6e-8 --runtime-version tpu-ubuntu2204-base", "try --runtime-version v2-alpha-tpuv6e"),
        ("--type v3-8 --env pt-2.9 --runtime-version tpu-vm-base", "needs 2.35"),
        ("--type v3-32 --env tf-2.20", "try --env tf-2.18"),
        ("--type v4-32 --topology 2x4x2", "try 2x2x4"),
        ("--type v3-8 --slices 2", "v4 or later"),
        ("--type v3-8 --spot --reserved", "exclude each other"),
        ("--type v3-8 --wait 6", "give its unit"),
    ],
)
def test_settings_that_cannot_work(refusal, flags, expected):
    assert expected in refusal("up", "lab", *flags.split())


@pytest.mark.parametrize("verb", ["down", "status", "stop", "sync", "ssh", "check"])
def test_a_name_cannot_lead_out_of_our_folders(refusal, tmp_path, verb):
    assert "cannot name a slice" in refusal(verb, "../../escape")
    assert not (tmp_path / "escape").exists()
