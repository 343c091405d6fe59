"""A folder outside the project is not even read until its owner agrees."""

import pytest

from provision.context.target import Target
from provision.errors import BadInput
from provision.events import Events
from provision.filesync import tree
from provision.operations import sync


class Scanned(Exception):
    pass


def scan(*arguments, **options):
    raise Scanned


@pytest.mark.parametrize("start", [sync.sync, lambda target: sync.watch(target, print)], ids=["sync", "watch"])
def test_consent_comes_before_any_scan(tmp_path, monkeypatch, start):
    for folder in ("project", "private"):
        (tmp_path / folder).mkdir()
    config = tmp_path / "project/tpuvm.yaml"
    config.write_text("workdir: ../private\n")
    monkeypatch.chdir(config.parent)
    for module in (tree, sync):
        monkeypatch.setattr(module, "scan", scan)
    target = Target.locate("lab", config, {}, local=False, events=Events())

    with pytest.raises(BadInput, match=r"the folder .*private"):
        start(target)
    target.yes = True
    with pytest.raises(Scanned):
        start(target)
