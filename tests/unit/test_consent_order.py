"""A folder outside the project is not even read until its owner agrees."""

import pytest

from provision.context.context import Context
from provision.errors import BadInput
from provision.events import Events
from provision.filesync import tree
from provision.operations import sync


class Scanned(Exception):
    pass


def scan(*arguments, **options):
    raise Scanned


@pytest.mark.parametrize("start", [sync.sync, lambda ctx: sync.watch(ctx, print)], ids=["sync", "watch"])
def test_consent_comes_before_any_scan(tmp_path, monkeypatch, start):
    for folder in ("project", "private"):
        (tmp_path / folder).mkdir()
    config = tmp_path / "project/tpuvm.yaml"
    config.write_text("workdir: ../private\n")
    monkeypatch.chdir(config.parent)
    for module in (tree, sync):
        monkeypatch.setattr(module, "scan", scan)
    ctx = Context.locate("lab", config, {}, local=False, events=Events())

    with pytest.raises(BadInput, match=r"the folder .*private"):
        start(ctx)
    ctx.yes = True
    with pytest.raises(Scanned):
        start(ctx)
