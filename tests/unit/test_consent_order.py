"""A folder outside the project is not even read until its owner agrees."""

import pytest

from provision.errors import BadInput
from provision.events import Events
from provision.lifecycle import supplying
from provision.lifecycle.target import Target
from provision.syncing import tree


class Scanned(Exception):
    pass


def scan(*arguments, **options):
    raise Scanned


@pytest.mark.parametrize(
    "start", [supplying.sync, lambda target: supplying.watch(target, print)], ids=["sync", "watch"]
)
def test_consent_comes_before_any_scan(tmp_path, monkeypatch, start):
    for folder in ("project", "private"):
        (tmp_path / folder).mkdir()
    config = tmp_path / "project/tpuvm.yaml"
    config.write_text("workdir: ../private\n")
    monkeypatch.chdir(config.parent)
    for module in (tree, supplying):
        monkeypatch.setattr(module, "scan", scan)
    target = Target.locate("lab", config, {}, local=False, events=Events())

    with pytest.raises(BadInput, match=r"the folder .*private"):
        start(target)
    target.yes = True
    with pytest.raises(Scanned):
        start(target)
