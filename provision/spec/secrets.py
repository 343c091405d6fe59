"""The values of the secrets that a spec names."""

import io
import os

from dotenv.parser import parse_stream

from provision.errors import BadInput, nearest, refuse
from provision.secret import Secret
from provision.spec.documents import read_text
from provision.spec.model import Spec


def _from_file(spec: Spec) -> dict[str, str]:
    if spec.env_file is None or not spec.env_file.exists():
        return {}
    lines = list(parse_stream(io.StringIO(read_text(spec.env_file))))
    for line in lines:
        if line.error or "\0" in line.original.string:
            blank = len(line.original.string) - len(line.original.string.lstrip("\n"))
            raise BadInput(f"{spec.env_file}, line {line.original.line + blank}: expected NAME=value, quotes closed")
    return {line.key: line.value for line in lines if line.key and line.value}


def available_secrets(spec: Spec) -> dict[str, Secret]:
    """The environment wins over `env_file`."""
    stored = _from_file(spec) if spec.secrets else {}
    return {name: Secret(value) for name in spec.secrets if (value := os.environ.get(name) or stored.get(name))}


def secret_faults(spec: Spec) -> list[str]:
    try:
        found = available_secrets(spec)
    except BadInput as fault:
        return [fault.message]
    faults = []
    for name in spec.secrets:
        if name not in found:
            where = "name a file that holds it in `env_file`"
            if spec.env_file:
                where = f"add it to {spec.env_file}" + ("" if spec.env_file.exists() else ", which does not exist")
            if similar := nearest(name, [key for key in _from_file(spec) if key.upper() == name.upper()], cutoff=0):
                where += f", which spells it {similar}"
            faults.append(f"the secret {name} has no value: export it, or {where}")
    return faults


def read_secrets(spec: Spec) -> dict[str, Secret]:
    refuse(secret_faults(spec))
    return available_secrets(spec)
