"""The values of the secrets that the settings name."""

import io
import os

from provision.errors import BadInput, nearest
from provision.secret import Secret
from provision.spec.documents import read_text
from provision.spec.sync_settings import SyncSettings


def _from_file(supplies: SyncSettings) -> dict[str, str]:
    if supplies.env_file is None or not supplies.env_file.exists():
        return {}
    from dotenv.parser import parse_stream

    lines = list(parse_stream(io.StringIO(read_text(supplies.env_file))))
    for line in lines:
        if line.error or "\0" in line.original.string:
            blank = len(line.original.string) - len(line.original.string.lstrip("\n"))
            raise BadInput(
                f"{supplies.env_file}, line {line.original.line + blank}: expected NAME=value, quotes closed"
            )
    return {line.key: line.value for line in lines if line.key and line.value}


def available_secrets(supplies: SyncSettings) -> dict[str, Secret]:
    """The environment wins over `env_file`."""
    stored = _from_file(supplies) if supplies.secrets else {}
    return {name: Secret(value) for name in supplies.secrets if (value := os.environ.get(name) or stored.get(name))}


def _secret_problems(supplies: SyncSettings) -> list[str]:
    try:
        found = available_secrets(supplies)
    except BadInput as fault:
        return [fault.message]
    faults = []
    for name in supplies.secrets:
        if name not in found:
            where = "name a file that holds it in `env_file`"
            if supplies.env_file:
                where = f"add it to {supplies.env_file}" + (
                    "" if supplies.env_file.exists() else ", which does not exist"
                )
            if similar := nearest(name, [key for key in _from_file(supplies) if key.upper() == name.upper()], cutoff=0):
                where += f", which spells it {similar}"
            faults.append(f"the secret {name} has no value: export it, or {where}")
    return faults


def sync_problems(supplies: SyncSettings) -> list[str]:
    missing = [path for path in supplies.files.values() if not (path.is_file() or path.is_dir())]
    return [*_secret_problems(supplies), *(f"files: there is no {path}" for path in missing)]
