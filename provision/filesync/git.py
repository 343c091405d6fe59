"""Ask the user's git."""

import os
import subprocess
from pathlib import Path

from provision.errors import BadInput
from provision.polling import Wait


def run(folder: Path | None, *arguments: str, text: str = "", **variables: str) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    environment = {**inherited, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **variables}
    verb = next((word for word in arguments if not word.startswith("-")), arguments[0])
    try:
        with Wait(f"`git {verb}` to finish"):
            return subprocess.run(
                ["git", *arguments], cwd=folder, input=text.encode(), capture_output=True, timeout=600, env=environment
            )
    except FileNotFoundError as error:
        raise BadInput("tpuvm needs `git`, which tells it which files are ignored", hint="install git") from error
    except subprocess.TimeoutExpired as error:
        raise BadInput(f"`git {verb}` did not finish in 10 min") from error


def answer(folder: Path | None, *arguments: str, text: str = "", **variables: str) -> str:
    """What it printed, or nothing if it failed."""
    result = run(folder, *arguments, text=text, **variables)
    return "" if result.returncode else os.fsdecode(result.stdout).strip()


def revision(folder: Path) -> dict[str, str]:
    """The variables that tell a worker which commit it has, and whether the tree differs from it."""
    lines = answer(folder, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--", ".").splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid")), "(initial)")
    clean = commit != "(initial)" and all(line.startswith("#") for line in lines)
    return {"TPUVM_COMMIT": "" if commit == "(initial)" else commit, "TPUVM_DIRTY": "0" if clean else "1"}
