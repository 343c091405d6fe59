"""Random edits on the laptop, and random files, links and folders on workers: sync touches only what it wrote."""

import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from provision.errors import BadInput
from tests.support.folder_pod import FolderPod, contents, write

# So few names and contents that the two sides often choose the same.
NAMES = st.sampled_from(["a", "b", "a/a", "a/b", "b/a", "a/a/a"])
FILES = st.sampled_from([b"one", b"two"])
LINKS = st.sampled_from(["../../disk", "missing"])
WORKERS = st.sampled_from([0, 1])


def is_within(name, folder):
    return name == folder or name.startswith(f"{folder}/")


def parents_of(name):
    return [str(parent) for parent in reversed(Path(name).parents[:-1])]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def make(root, name, content):
    """Put a file (bytes), link (text) or folder (None) there, in place of whatever is in its way."""
    for parent in parents_of(name):
        if (root / parent).is_symlink() or not (root / parent).is_dir():
            remove(root / parent)
            (root / parent).mkdir()
    remove(root / name)
    if content is None:
        (root / name).mkdir()
    elif isinstance(content, str):
        (root / name).symlink_to(content)
    else:
        write(root / name, content)


@dataclass
class Worker:
    root: Path
    own: dict = field(default_factory=dict)  # what the worker made, with its inode and content
    edits: dict = field(default_factory=dict)  # synced files that it changed
    synced: dict = field(default_factory=dict)  # the files that sync wrote
    doubtful: set = field(default_factory=set)  # folders that it deleted from, and so may have made anew

    def forget(self, gone):
        self.doubtful.update(parents_of(gone))
        self.own = {name: made for name, made in self.own.items() if not is_within(name, gone)}
        self.edits = {name: content for name, content in self.edits.items() if not is_within(name, gone)}


class SyncMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="tpuvm-test-"))
        self.pod = FolderPod(self.folder)
        self.workers = [Worker(root) for root in self.pod.workdirs]
        self.last = {}
        for worker in self.workers:
            worker.root.mkdir()
        write(self.folder / "disk/a", b"data")

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(name=NAMES, content=FILES | FILES | LINKS, then_sync=st.booleans())
    def laptop_writes(self, name, content, then_sync):
        make(self.pod.laptop, name, content)
        if then_sync:
            self.sync()

    @rule(name=NAMES, then_sync=st.booleans())
    def laptop_deletes(self, name, then_sync):
        if name in contents(self.pod.laptop):
            remove(self.pod.laptop / name)
        if then_sync:
            self.sync()

    @rule(index=WORKERS, name=NAMES, content=FILES | LINKS | st.none())
    def worker_makes(self, index, name, content):
        worker = self.workers[index]
        before = contents(worker.root)
        made = [parent for parent in parents_of(name) if before.get(parent, "absent") is not None] + [name]
        worker.forget(made[0])
        make(worker.root, name, content)
        for path in made:
            worker.own[path] = (worker.root / path).lstat().st_ino, content if path == name else None
        if isinstance(worker.synced.get(name), bytes) and isinstance(content, bytes):
            worker.edits[name] = content
        # A file under a synced file's name is an edit of it, and the folders that sync made above it are still sync's.
        if name in worker.synced:
            for parent in parents_of(name):
                worker.own.pop(parent, None)
        if name in worker.edits:
            del worker.own[name]

    @rule(index=WORKERS, name=NAMES)
    def worker_deletes(self, index, name):
        worker = self.workers[index]
        if name in contents(worker.root):
            remove(worker.root / name)
            worker.forget(name)

    @rule()
    def sync(self):
        laptop = {name: content for name, content in contents(self.pod.laptop).items() if content is not None}
        before = [contents(worker.root) for worker in self.workers]
        try:
            self.pod.sync()
        except BadInput as refusal:
            assert [contents(worker.root) for worker in self.workers] == before
            causes = [name for worker in self.workers for name in (*worker.own, *worker.doubtful)]
            assert any(f"~/project/{name} on " in refusal.message for name in causes)
            return
        for index, worker in enumerate(self.workers):
            self.check(worker, laptop, self.pod.backups(index))
        self.last = laptop
        assert self.pod.sync().changes() == []

    def check(self, worker, laptop, backups):
        now = contents(worker.root)
        for name, (_, content) in list(worker.own.items()):
            # The one exception: a file that was the same on both sides follows an edit on the laptop.
            if isinstance(content, bytes) and self.last.get(name) == content != laptop.get(name, content):
                worker.edits[name] = content
                del worker.own[name]
        for name, content in worker.edits.items():
            assert now.get(name) == content or content in backups, name
        worker.edits = {name: content for name, content in worker.edits.items() if now.get(name) == content}
        files = {name: content for name, content in now.items() if content is not None}
        assert files == {**{name: made[1] for name, made in worker.own.items() if made[1] is not None}, **laptop}
        worker.synced = {name: content for name, content in laptop.items() if name not in worker.own}
        for name, content in now.items():
            if content is None and not any(is_within(inner, name) for inner in worker.synced):
                worker.own.setdefault(name, ((worker.root / name).lstat().st_ino, None))

    @invariant()
    def what_sync_did_not_write_is_where_it_was(self):
        assert contents(self.folder / "disk") == {"a": b"data"}
        for worker in self.workers:
            now = contents(worker.root)
            for name, made in worker.own.items():
                assert name in now and (os.lstat(worker.root / name).st_ino, now[name]) == made, name


TestSync = SyncMachine.TestCase
TestSync.settings = settings(max_examples=50, stateful_step_count=20, phases=["generate"])
