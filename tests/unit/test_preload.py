"""The fork server has done the imports. Without them every other test still passes, only much more slowly."""

from tests.support import forked


def test_a_fork_starts_with_tpuvm_loaded():
    loaded = "{'tests.support.preload', 'provision.cli.up'} <= set(sys.modules)"
    process = forked.FORKS.Process(target=exec, args=[f"import sys; assert {loaded}", {}])
    process.start()
    process.join()
    assert process.exitcode == 0
