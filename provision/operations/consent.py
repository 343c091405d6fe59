"""Gather secrets, credentials and files, once the user has agreed to what the config asks for."""

from collections.abc import Iterable

from provision.context.target import Target
from provision.errors import refuse
from provision.filesync import credentials, user_files
from provision.filesync.user_files import UserFiles
from provision.operations.checkout_notices import confirm_other_project
from provision.spec import locate
from provision.spec.secrets import sync_problems
from provision.spec.sync_settings import SyncSettings
from provision.state import trust


def consent(target: Target, asked: Iterable[str], rehearsal: bool = False) -> None:
    if target.settings.config and not rehearsal:
        trust.require(target.settings.config.path, asked, target.yes, target.events)
    elif target.settings.config and (new := trust.unagreed(target.settings.config.path, asked)):
        target.events.notice("\n  - ".join([f"You will be asked before {target.settings.config.path} gets:", *new]))


def gather(
    target: Target, supplies: SyncSettings, git_urls: Iterable[str], more: Iterable[str] = (), rehearsal: bool = False
) -> UserFiles:
    """`more` is what else the config asks for, so that there is one question."""
    refuse(sync_problems(supplies))
    if not rehearsal:
        confirm_other_project(target, supplies.workdir)
    sites = (
        credentials.git_sites(supplies.workdir, [*supplies.repos, *git_urls]) if "git" in supplies.credentials else {}
    )
    if target.settings.config:
        project = locate.git_root(target.settings.config.path.parent) or target.settings.config.path.parent
        consent(target, [*user_files.requests(supplies, project, sites), *more], rehearsal)
    return user_files.gather(supplies, sites, target.events)
