"""Settle each repository's commit once, on the laptop, so that all workers get the same one."""

import os
import re
import subprocess

from provision.errors import BadInput, TpuvmError, nearest
from provision.spec.model import Repo

_SECONDS = 120


def pin(repo: Repo) -> dict[str, str]:
    pinned = {"url": repo.url, "name": repo.name}
    if re.fullmatch(r"[0-9a-f]{40}", repo.ref):
        return {**pinned, "commit": repo.ref}
    refs = _remote_refs(repo.url)
    for ref in (f"refs/heads/{repo.ref}", f"refs/tags/{repo.ref}^{{}}", f"refs/tags/{repo.ref}", "HEAD"):
        if ref in refs and (ref != "HEAD" or repo.ref == ref):
            return {**pinned, "commit": refs[ref]}
    if repo.ref in refs:  # such as refs/pull/1/head, which a clone leaves out
        return {**pinned, "commit": refs[repo.ref], "refspec": f"+{repo.ref}:refs/tpuvm/wanted"}
    guess = nearest(repo.ref, [ref.split("/", 2)[-1] for ref in refs])
    hint = f"try {guess}" if guess else "give a branch, a tag, or all 40 digits of a commit"
    raise BadInput(f"repos: {repo.url} has no {repo.ref!r}", hint=hint)


def _remote_refs(url: str) -> dict[str, str]:
    try:
        result = subprocess.run(
            ["git", "ls-remote", "--", url], env={**os.environ, "GIT_TERMINAL_PROMPT": "0"}, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, errors="replace", timeout=_SECONDS,
        )  # fmt: skip
    except FileNotFoundError as error:
        raise BadInput("`repos` needs git on this machine", hint="install git") from error
    except subprocess.TimeoutExpired as error:
        raise TpuvmError(f"repos: {url} did not answer in {_SECONDS} s") from error
    if result.returncode != 0:
        reason = next(iter(result.stderr.strip().splitlines()), "")
        raise BadInput(f"repos: cannot read {url}: {reason}", hint="check the address with `git ls-remote`")
    return {ref: commit for commit, ref in map(str.split, result.stdout.splitlines())}
