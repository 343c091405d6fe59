"""The Python API."""

import os

import pytest

import provision
from provision.state import bindings


@pytest.fixture(autouse=True)
def in_the_project(lab, monkeypatch):
    monkeypatch.chdir(lab.project)
    monkeypatch.setattr(os, "environ", {**os.environ, **lab.variables})


def test_a_slice_from_start_to_end_in_silence(lab, capfd):
    heard = []

    class Listener(provision.Events):
        def notice(self, text):
            heard.append(text)

    with (
        pytest.raises(ZeroDivisionError),
        provision.temporary("lab", local=True, accelerator_type="v3-8", events=Listener()) as made,
    ):
        assert (made.state, len(made.workers), made.local) == ("READY", 1, True) and made.changes and heard
        assert provision.up("lab").changes == () and bindings.load("lab").flags["type"] == "v3-8"
        lab.write("note", "sent")
        assert provision.sync("lab").sent == 1
        chunks = []
        result = provision.run(
            "lab", "cat note; exit $X", variables={"X": "3"}, on_output=lambda *chunk: chunks.append(chunk)
        )
        assert (result.exit_code, result.workers[0].stdout, chunks) == (3, "sent", [(0, "stdout", b"sent")])
        assert provision.run("lab", ["echo a; echo b"]).exit_code == 127, "a list is never a shell line"
        with pytest.raises(provision.BadInput, match="NUL"):
            provision.run("lab", "true", variables={"X": "\0"})
        assert [one.name for one in provision.list(local=True)] == ["lab"]
        with pytest.raises(provision.BadInput, match="exists"), provision.temporary("lab"):
            pass
        assert len(lab.nodes()) == 1
        raise ZeroDivisionError
    assert lab.leftovers() == [] and provision.down("lab") is False
    assert capfd.readouterr() == ("", "") and "CLOUDSDK_AUTH_ACCESS_TOKEN" not in os.environ


def test_failures_are_raised_and_a_failed_up_is_deleted_too(lab):
    with pytest.raises(provision.BadInput, match="try spot"):
        provision.up("lab", local=True, type="v3-8", spto=True)
    failing = provision.temporary("lab", local=True, type="v3-8", outputs="/proc/nowhere")
    with pytest.raises(provision.TpuvmError, match="cannot write"), failing:
        pass
    assert lab.creates() and lab.leftovers() == []
    lab("local", "capacity", "us-central1-a", "none")
    with pytest.raises(provision.NoCapacity):
        provision.up("lab", type="v3-8", zone="us-central1-a")
