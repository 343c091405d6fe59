"""Which parts of a machine need the code or a secret, and so cannot be set up by a script that has neither."""

import re
from dataclasses import dataclass

from provision.environments.lockfile import Lock, Package
from provision.environments.url_secrets import hide_literals, variables_in
from provision.secret import hide_tokens, is_named_like_secret
from provision.spec.model import Spec

# uv reads logins and indexes from these, if `files` puts them on workers.
_INSTALLER_FILES = re.compile(r"\.netrc|\.config/uv(/.*)?")


@dataclass(frozen=True)
class Later:
    """The names of the lock's packages that have to wait, by what they wait for."""

    for_code: list[str]
    for_secret: list[str]

    @property
    def names(self) -> list[str]:
        return sorted({*self.for_code, *self.for_secret})


def needs_git_login(url: str, spec: Spec) -> bool:
    is_over_ssh = url.startswith("ssh://") or ("://" not in url and not url.startswith("/"))
    return is_over_ssh or "git" in spec.credentials or holds_secret(url)


def holds_secret(text: str) -> bool:
    return hide_literals(text) != text or hide_tokens(text) != text


def secret_variables(variables: dict[str, str], lock: Lock) -> list[str]:
    """The `variables` that look like secrets, or that a URL in the lock is filled in with."""
    in_urls = variables_in(lock.urls())
    return [
        name
        for name, value in variables.items()
        if name in in_urls or is_named_like_secret(name, value) or holds_secret(value)
    ]


def has_secrets(spec: Spec) -> bool:
    return bool(spec.secrets or spec.credentials or spec.files or spec.env_file)


def later_packages(lock: Lock, spec: Spec, *, has_code: bool) -> Later:
    shared = [*(line.partition(" ")[2] for line in lock.indexes), *lock.environment.find_links]
    has_installer_files = any(_INSTALLER_FILES.fullmatch(path.removeprefix("~/")) for path in spec.files)

    def places(package: Package) -> list[str]:
        """Where it may come from. A build takes its tools from the shared indexes."""
        own = package.git or package.url or package.index
        return [own] if own and not (package.git or package.source_only) else [own, *shared]

    def needs_code(package: Package) -> bool:
        folders = [place for place in places(package) if place in shared and not re.search(r"://|^\$\{", place)]
        return bool(package.path or folders)

    def needs_secret(package: Package) -> bool:
        is_private = bool(package.git) and needs_git_login(package.git, spec)
        return has_installer_files or is_private or bool(variables_in(places(package)))

    return Later(
        for_code=[] if has_code else [package.name for package in lock.packages if needs_code(package)],
        for_secret=[package.name for package in lock.packages if needs_secret(package)],
    )
