"""The agent as it travels, and the command that starts it on a worker."""

import functools
import hashlib
import json
import re
import shlex
import zlib
from collections.abc import Iterable

from provision.resources import AGENT_FILES, PACKAGE

MISSING = b"\0tpuvm-missing\n"  # The worker lacks this release's agent, and waits for it.
_MAIN = "from tpuvm_agent.server import main\n\nmain()\n"
_START = f"""\
import os, sys
top = os.path.join(os.environ["HOME"], ".tpuvm")
folder = os.path.join(top, "agent", sys.argv[1])
if not os.path.isdir(folder):
    import json, shutil, tempfile, zlib
    os.write(1, {MISSING!r})
    files = json.loads(zlib.decompress(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
    os.makedirs(top, 0o700, True), os.makedirs(top + "/agent", 0o700, True)
    draft = tempfile.mkdtemp(dir=top + "/agent")
    for name, text in files.items():
        os.makedirs(os.path.dirname(os.path.join(draft, name)), 0o700, True)
        with open(os.path.join(draft, name), "wb") as file: file.write(text.encode())
    try: os.rename(draft, folder)
    except OSError: shutil.rmtree(draft)
sys.path.insert(0, folder)
{_MAIN}"""


@functools.cache
def files() -> dict[str, str]:
    modules = {f"tpuvm_agent/{path.name}": path for path in sorted(PACKAGE.glob("agent/*.py"))}
    data = {f"files/{path.name}": path for path in sorted(AGENT_FILES.glob("*.*"))}
    return {"__main__.py": _MAIN, **{name: path.read_bytes().decode() for name, path in {**modules, **data}.items()}}


@functools.cache
def digest() -> str:
    return hashlib.sha256("\0".join(files().values()).encode()).hexdigest()[:16]


def packed(names: Iterable[str]) -> bytes:
    """These files, and the agent's modules that they import."""
    chosen = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in chosen:
            chosen[name] = files()[name]
            waiting += [f"tpuvm_agent/{module}.py" for module in _imported_modules(chosen[name])]
    return zlib.compress(json.dumps(chosen, sort_keys=True).encode())


def _imported_modules(source: str) -> list[str]:
    modules = re.findall(r"(?m)^from \.(\w+) import ", source)
    for names in re.findall(r"(?m)^from \. import (\([^)]*\)|.*)", source):
        modules += re.findall(r"\w+", names)
    return modules


@functools.cache
def delivery() -> bytes:
    content = packed(files())
    return b"%d\n" % len(content) + content


def command(*arguments: str) -> str:
    """TPUVM_BARE keeps the login's environment and secrets away from our own commands."""
    return "TPUVM_BARE=1 exec " + shlex.join(["python3", "-I", "-S", "-c", _START, digest(), *arguments])
