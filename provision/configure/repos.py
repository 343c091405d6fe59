"""Resolve each repository's commit once, on the laptop, so that all workers get the same one."""

import os
import re
from collections.abc import Mapping

from provision.errors import BadInput, nearest
from provision.filesync import git
from provision.filesync.credentials import git_site
from provision.secret import Secret
from provision.spec.model import Repo

_HELPER = """!f() { test "$1" != get || printf 'username=%s\\npassword=%s\\n' "$LENT_USER" "$LENT_TOKEN"; }; f"""


def pin(repo: Repo, logins: Mapping[str, tuple[str, Secret]]) -> dict[str, str]:
    pinned = {"url": repo.url, "name": repo.name}
    if re.fullmatch(r"[0-9a-f]{40}", repo.ref):
        return {**pinned, "commit": repo.ref}
    refs, default_branch = _remote_refs(repo.url, logins)
    branch = default_branch if repo.ref == "HEAD" else repo.ref
    if f"refs/heads/{branch}" in refs:
        return {**pinned, "commit": refs[f"refs/heads/{branch}"], "branch": branch}
    for ref in (f"refs/tags/{repo.ref}^{{}}", f"refs/tags/{repo.ref}"):
        if ref in refs:
            return {**pinned, "commit": refs[ref]}
    if repo.ref in refs:  # A clone leaves out refs such as refs/pull/1/head.
        return {**pinned, "commit": refs[repo.ref], "refspec": f"+{repo.ref}:refs/tpuvm/wanted"}
    guess = nearest(repo.ref, [ref.split("/", 2)[-1] for ref in refs])
    hint = f"try {guess}" if guess else "give a branch, a tag, or all 40 digits of a commit"
    raise BadInput(f"repos: {repo.url} has no {repo.ref!r}", hint=hint)


def _remote_refs(url: str, logins: Mapping[str, tuple[str, Secret]]) -> tuple[dict[str, str], str]:
    """Each ref's commit, and the default branch. A token that only gh holds is lent to git."""
    options, variables = [], {}
    if (site := git_site(url) or "") in logins:
        user, token = logins[site]
        options = ["-c", f"credential.{site}.helper={_HELPER}"]
        variables = {"LENT_USER": user, "LENT_TOKEN": token.reveal()}
    result = git.run(None, *options, "ls-remote", "--symref", "--", url, **variables)
    if result.returncode != 0:
        reason = next(iter(os.fsdecode(result.stderr).strip().splitlines()), "")
        hint = "check the address with `git ls-remote`. A private one needs `credentials: [git]`, and a login here"
        raise BadInput(f"repos: cannot read {url}: {reason}", hint=hint)
    listed = os.fsdecode(result.stdout)
    default_branch = re.search(r"(?m)^ref: refs/heads/(\S+)\tHEAD$", listed)
    refs = {ref: commit for commit, ref in re.findall(r"(?m)^([0-9a-f]+)\t(\S+)$", listed)}
    return refs, default_branch[1] if default_branch else ""
