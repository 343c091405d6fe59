"""Write a job's code, settings and lock from `outputs` into a folder."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from provision.agent.masking import MASK
from provision.agent.protocol.inputs import KEPT_FOLDER
from provision.agent.secret_markers import MARKER, map_texts, marker
from provision.context.context import Context
from provision.environments.locker import Locker
from provision.environments.lockfile import Lock, read_lock, write_lock
from provision.errors import BadInput, TpuvmError, shown
from provision.execution.ids import AttemptId
from provision.filesync import git
from provision.job_service.listing import Entry
from provision.job_service.places import Places
from provision.record import kept_code, requests
from provision.record.kept_code import Index
from provision.record.place import Damaged, job_folder, open_place
from provision.record.requests import Asked, KeptSettings, Request
from provision.record.variables import masked
from provision.spec.load import Sources, load
from provision.spec.locate import CONFIG_NAMES, Config
from provision.spec.secrets import available_secrets
from provision.spec.values import split_extras
from provision.storage.store import Store
from provision.text import format_list

_BESIDE_OWN_CONFIG = "tpuvm-job.yaml"
_MARKER_IN_FILE = re.compile(MARKER.pattern.encode())


@dataclass(frozen=True)
class Found:
    place: Store
    attempt: AttemptId
    request: Request


@dataclass(frozen=True)
class Restored:
    place: Store
    attempt: AttemptId
    request: Request
    config: Path  # It has the job's settings, flags included. The lock is beside it.
    settings: dict[str, Any]  # These are the config's keys, with secrets hidden.
    missing: set[str]  # These secrets are still hidden in the folder, as this machine has no value for them.
    gaps: list[str]  # Each sentence tells of something that the job had and the folder lacks.


def _other_outputs(places: Places, entry: Entry) -> list[Store]:
    """The `outputs` with which the user submitted a queued job, where today's settings name another."""
    ctx, ending = places.ctx, f"/{job_folder(places.ctx.name, entry.job.id)}"
    if (
        not (entry.is_own and entry.job.outputs and entry.job.outputs.endswith(ending))
        or "outputs" in ctx.settings.flags
    ):
        return []
    place = open_place(ctx.with_snapshot(ctx.spec.replace(outputs=entry.job.outputs.removesuffix(ending)), ctx.events))
    is_new = place is not None and all(place.location != known.location for known in places.stores)
    return [place] if place and is_new and place.is_reachable() else []


def find_request(places: Places, entry: Entry, number: int | None = None) -> Found | None:
    """How the attempt of that number was asked for, or else the last attempt that tells. No code is downloaded."""
    last, stores = entry.job.last_attempt, [*places.stores, *_other_outputs(places, entry)]
    for candidate in range(last.number, max(-1, last.number - 100), -1) if number is None else [number]:
        attempt = AttemptId(last.job, candidate)
        for place in stores:
            with _explained(entry, place):
                if request := requests.read(place, places.ctx.name, attempt):
                    return Found(place, attempt, request)
    return None


def restore(places: Places, entry: Entry, folder: Path, number: int | None = None) -> Restored:
    """Fill a folder that is empty or missing. After a failure it is as it was. `number` chooses an attempt."""
    folder = Path(os.path.abspath(folder))
    found = find_request(places, entry, number)
    if found is None or found.request.kept is None:
        raise _not_kept(places, entry, found)
    place, kept = found.place, found.request.kept
    secrets = _Secrets(places.ctx, _recorded_variables(entry, found.attempt))
    with _filled_or_left_alone(folder), _explained(entry, place):
        index = kept_code.read_json(place, kept.code, Index.model_validate)
        settings = kept_code.read_json(place, kept.settings, KeptSettings.model_validate)
        lock = kept_code.read_json(place, kept.lock, lambda data: map_texts(secrets.fill, data))
        paths = [*([] if settings.base == "." else [settings.base]), *settings.playbooks]
        base = folder / settings.base
        names = kept_code.unpack(place, index, folder)
        if not all(map(kept_code.is_plain_path, paths)) or not base.resolve().is_relative_to(folder.resolve()):
            raise Damaged(f"{KEPT_FOLDER}/{kept.settings}")
        gaps = _fill_files(folder, sorted(set(index.masked) & set(names)), secrets)
        _make_repository(folder)
        if index.left_out:
            gaps.append(f"Not kept, as it is a credential file: {_listed(index.left_out)}.")
        values = _settings_here(places.ctx, settings, folder, has_code=bool(index.folder))
        config = base / (
            _BESIDE_OWN_CONFIG if any(os.path.lexists(base / one) for one in CONFIG_NAMES) else "tpuvm.yaml"
        )
        heading = f"# The settings of the job {found.attempt}, with its flags.\n"
        _write(config, heading + yaml.safe_dump(map_texts(secrets.fill, values), sort_keys=False), mode=0o600)
        for name, text in settings.playbooks.items():
            _write(base / Path(name).name, secrets.fill(text))
        if lock and not values.get("image"):
            gaps += _write_lock(config, lock)
        _write(folder / ".git/info/exclude", f"{config.name}\n")
    if secrets.filled:
        filled = ", ".join(sorted(secrets.filled))
        places.ctx.events.notice(f"The record hides the job's own value of {filled}, so today's takes its place.")
    if secrets.missing:
        missing = format_list(sorted(secrets.missing))
        gaps.append(f"The value of {missing} is hidden. Export the job's value first, and `reproduce` puts it back.")
    gaps += _other_gaps(index, values, base, folder, found.request.asked)
    return Restored(place, found.attempt, found.request, config, values, secrets.missing, gaps)


def _recorded_variables(entry: Entry, attempt: AttemptId) -> Mapping[str, str]:
    about = next((one.about for one in entry.sightings if one.about and one.attempt.attempt_id == attempt), None)
    return about.variables if about else {}


class _Secrets:
    """Puts today's values in place of `<hidden:NAME>`."""

    def __init__(self, ctx: Context, recorded: Mapping[str, str]) -> None:
        """`recorded` has the job's variables, with secret parts hidden. A value whose other parts differ is unfit."""
        sources, secrets = [dict(os.environ)], {}
        with contextlib.suppress(TpuvmError):
            sources.append(ctx.spec.variables)
            secrets = available_secrets(ctx.spec.sync_settings)
        self._values = {
            name: value
            for source in sources
            for name, value in source.items()
            if recorded.get(name, MASK) in (MASK, masked({name: value}, secrets)[name])
        }
        self._values.update({name: secret.reveal() for name, secret in secrets.items()})
        self.filled: set[str] = set()
        self.missing: set[str] = set()

    def value(self, name: str) -> str:
        (self.filled if self._values.get(name) else self.missing).add(name)
        return self._values.get(name) or marker(name)

    def fill(self, text: str) -> str:
        return MARKER.sub(lambda match: self.value(match[1]), text)


def _listed(names: list[str]) -> str:
    return format_list([shown(name) for name in names])


def _what_is_known(entry: Entry) -> str:
    about = next((one.about for one in reversed(entry.sightings) if one.about), None)
    facts = [f"it ran {shown(entry.job.command)}"] if entry.job.command else []
    if about and about.commit:
        facts.append(f"its commit was {about.commit}{', with uncommitted changes' if about.dirty else ''}")
    if about and about.lock:
        facts.append(f"its lock's digest was {about.lock[:12]}")
    return "; ".join(facts)


def _not_kept(places: Places, entry: Entry, found: Found | None) -> TpuvmError:
    if found:
        why = ascii(found.request.not_kept[:300])[1:-1]
    elif not entry.job.attempts:
        why = "it has not started"
    elif not places.stores:
        why = "there is no `outputs`"
    else:
        places.refuse_unreachable_outputs()
        why = "it ran without this `outputs`, or before tpuvm kept code"
    return TpuvmError(f"there is no copy of the code of the job {entry.job.id}: {why}", hint=_what_is_known(entry))


@contextlib.contextmanager
def _explained(entry: Entry, place: Store) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise TpuvmError(
            f"the copy of the job {entry.job.id} is damaged: {place.location}/{error.args[0]} is missing or altered",
            left="nothing was written",
            hint=_what_is_known(entry),
        ) from error


@contextlib.contextmanager
def _filled_or_left_alone(folder: Path) -> Iterator[None]:
    existed = os.path.lexists(folder)
    try:
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} is not an empty folder", hint="give a new folder, so that no file is mixed up")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield
        except BaseException:
            for path in folder.iterdir():
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            if not existed:
                folder.rmdir()
            raise
    except OSError as error:
        raise TpuvmError(f"cannot write in {folder}: {error.strerror}", hint="give another folder") from error


def _write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """A link of that name is replaced, and not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(os.fsencode(content))
    path.chmod(mode)


def _fill_files(folder: Path, names: list[str], secrets: _Secrets) -> list[str]:
    still_masked = []
    for name in names:
        path = folder / name
        if not path.is_symlink():
            content = _MARKER_IN_FILE.sub(
                lambda match: os.fsencode(secrets.value(match[1].decode())), path.read_bytes()
            )
            _write(path, content, path.stat().st_mode & 0o700)
            if MASK.encode() in content or _MARKER_IN_FILE.search(content):
                still_masked.append(name)
    return [f"A secret is still hidden in {_listed(still_masked)}."] if still_masked else []


def _settings_here(ctx: Context, settings: KeptSettings, folder: Path, *, has_code: bool) -> dict[str, Any]:
    """The settings as they work in this folder."""
    base = folder / settings.base
    values = {**settings.values, "workdir": os.path.relpath(folder, base) if has_code else "off"}

    def is_in_code(path: str) -> bool:
        return not path.startswith(("/", "~")) and split_extras(base / path)[0].exists()

    # The lock has all that these files asked for.
    if isinstance(values.get("requirements"), str) and not is_in_code(values["requirements"]):
        values = {key: value for key, value in values.items() if key not in ("requirements", "extras", "groups")}
    if str(values.get("env")).lower().endswith((".yml", ".yaml")) and not is_in_code(values["env"]):
        values["env"] = "base"
    # No secret is kept, so they come from where today's settings have them.
    if ctx.spec.notify:
        values["notify"] = ctx.spec.notify
    if ctx.spec.env_file and (values.get("secrets") or ctx.spec.notify):
        values["env_file"] = str(ctx.spec.env_file)
    if isinstance(files := values.get("files"), dict):
        values["files"] = {target: str(ctx.spec.files.get(target, source)) for target, source in files.items()}
    return values


def _write_lock(config: Path, data: Any) -> list[str]:
    """The lock is marked as made from this config, so that it is obeyed even if the job ran with a stale one."""
    if MARKER.search(json.dumps(data)):
        return ["The job's lock is not written, as a secret is hidden in it."]
    lock, path = Lock.from_data(data, "the job's lock"), config.with_name("tpuvm.lock")
    with contextlib.suppress(BadInput):  # Whatever reads the config next reports what is wrong with it.
        locker = Locker(load(Sources({}, Config(config), variables={})), config.parent)
        if not locker.is_fresh(lock):
            lock = dataclasses.replace(lock, inputs=locker.inputs_digest(), format=max(2, lock.format))
    with contextlib.suppress(BadInput):
        if read_lock(path) == lock:
            return []
    path.unlink(missing_ok=True)
    write_lock(path, lock)
    return []


def _make_repository(folder: Path) -> None:
    """Git is told of every file, so that sync sends also those that a .gitignore names."""
    for arguments in (["init", "--quiet", "--template="], ["add", "--force", "--intent-to-add", "--all"]):
        if (result := git.run(folder, *arguments)).returncode:
            raise TpuvmError(f"git cannot list the files in {folder}: {os.fsdecode(result.stderr).strip()}")


def _other_gaps(index: Index, values: dict[str, Any], base: Path, folder: Path, asked: Asked) -> list[str]:
    gaps = []
    files = values["files"] if isinstance(values.get("files"), dict) else {}
    if absent := [source for source in files.values() if not (base / os.path.expanduser(source)).exists()]:
        gaps.append(f"`files` are never kept, and this machine lacks {_listed(absent)}.")
    old_path = rf"(~|HOME\}}?|/home/[^/\s]+)/{re.escape(index.folder)}(?![\w.-])"
    if index.folder not in ("", folder.name) and re.search(old_path, json.dumps([values, asked.model_dump()])):
        gaps.append(f"The job names its code by the path ~/{_listed([index.folder])[1:-1]}. Give the folder that name.")
    return gaps
