"""Gather secrets, credentials and files, once the user has agreed to what the config asks for."""

from collections.abc import Iterable

from provision.errors import refuse
from provision.lifecycle.checkout_notices import confirm_other_project
from provision.lifecycle.target import Target
from provision.spec import locating
from provision.spec.secrets import supply_faults
from provision.spec.supplies import Supplies
from provision.state import trust
from provision.syncing import belongings, credentials
from provision.syncing.belongings import Belongings


def consent(target: Target, asked: Iterable[str], rehearsal: bool = False) -> None:
    if target.config and not rehearsal:
        trust.require(target.config.path, asked, target.yes, target.events)
    elif target.config and (new := trust.unagreed(target.config.path, asked)):
        target.events.notice("\n  - ".join([f"You will be asked before {target.config.path} gets:", *new]))


def gather(
    target: Target, supplies: Supplies, git_urls: Iterable[str], more: Iterable[str] = (), rehearsal: bool = False
) -> Belongings:
    """`more` is what else the config asks for, so that there is one question."""
    refuse(supply_faults(supplies))
    if not rehearsal:
        confirm_other_project(target, supplies.workdir)
    sites = (
        credentials.git_sites(supplies.workdir, [*supplies.repos, *git_urls]) if "git" in supplies.credentials else {}
    )
    if target.config:
        project = locating.git_root(target.config.path.parent) or target.config.path.parent
        consent(target, [*belongings.requests(supplies, project, sites), *more], rehearsal)
    return belongings.gather(supplies, sites, target.events)
