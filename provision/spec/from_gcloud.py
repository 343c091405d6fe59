"""Settings from a gcloud create line, as people keep them in scripts."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from provision.catalog.accelerators import TIERS, chips
from provision.errors import BadInput
from provision.spec.shell_script import Command, Script
from provision.spec.shell_words import LARGEST, UNKNOWN, unreadable

_GROUPS = ("tpu-vm", "queued-resources")
_PLAIN = {
    "zone": "zone",
    "project": "project",
    "accelerator-type": "type",
    "version": "runtime_version",
    "runtime-version": "runtime_version",
    "topology": "topology",
    "network": "network",
    "subnetwork": "subnetwork",
    "service-account": "service_account",
    "node-count": "slices",
    "node-id": "name",
    "node-prefix": "name",
}
_SWITCHES = {
    "spot": "spot",
    "best-effort": "spot",  # This was its earlier name on queued resources.
    "preemptible": "preemptible",
    "reserved": "reserved",
    "internal-ips": "internal_ips",
}
# These only steer gcloud itself.
_IDLE = ("quiet", "q", "async", "log-http", "format", "verbosity")
# These take no value, so the word after one may be the name.
_WITHOUT_VALUE = (
    *_SWITCHES,
    *("quiet", "q", "async", "log-http", "guaranteed", "shielded-secure-boot", "autocheckpoint-enabled"),
)
_NO_LIFETIME = "the slice is billed until you delete it, unless you set `max_lifetime`"
_NO_WAIT = "set `wait` to say how long to try for capacity"
_NO_RESERVATION = "set `reserved: true` to use a reservation in the slice's own project"
# What it means for the bill when one of these is not carried over.
_CONSEQUENCES = {
    "max-run-duration": _NO_LIFETIME,
    "termination-time": _NO_LIFETIME,
    "valid-until-duration": _NO_WAIT,
    "valid-until-time": _NO_WAIT,
    "valid-after-duration": "the slice is asked for, and billed, as soon as you run `up`",
    "valid-after-time": "the slice is asked for, and billed, as soon as you run `up`",
    "reservation": _NO_RESERVATION,
    "reservation-host-project": _NO_RESERVATION,
    "reservation-host-folder": _NO_RESERVATION,
    "reservation-host-organization": _NO_RESERVATION,
    "metadata-from-file": "put the file's text under `metadata`, or a startup script's commands under `setup`",
}
_ON_DEMAND = "the slice will be on-demand, at the full price, unless you set `spot` or `reserved`"


@dataclass
class Conversion:
    settings: dict[str, Any] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # Each names a flag that was not carried over, and why.


@dataclass(frozen=True)
class _CreateLine:
    group: str
    words: list[str]  # These are its name and flags.
    other_values: dict[str, list[str]]
    defaults: dict[str, str]  # These come from `gcloud config set` lines above it.


def _shell_text(script: str) -> str:
    if len(script) > LARGEST:
        raise BadInput("that text is longer than 1 MB", hint="give only the create line and the variables that it uses")
    if re.search(r"[\0\1]", script):
        raise BadInput("that is not plain text", hint="save the script as UTF-8")
    text = re.sub(r"\r\n?", "\n", script).lstrip("\ufeff")
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
    blocks = re.findall(r"(?ms)^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", text)
    if not any("create" in block for block in blocks):
        return text
    return "\n".join(block for block in blocks if re.search(r"(?m)gcloud|^\s*(export )?\w+=", block))


def _create_line(command: Command, defaults: dict[str, str]) -> _CreateLine | None:
    words = command.words
    for at, word in enumerate(words):
        if word in _GROUPS and words[at + 1 : at + 2] == ["create"]:
            start = next((index + 1 for index, one in enumerate(words[:at]) if one.endswith("gcloud")), 0)
            before = [one for one in words[start:at] if one not in ("alpha", "beta", "compute", "tpus")]
            flags_before = before if start else [one for one in before if re.match(r"--.*=", one)]
            return _CreateLine(word, words[at + 2 :] + flags_before, command.other_values, dict(defaults))
    return None


def _read_create_lines(script: Script, text: str) -> list[_CreateLine]:
    real: list[_CreateLine] = []
    printed: list[_CreateLine] = []
    defaults: dict[str, str] = {}
    for command in script.commands(text):
        match command.words:
            case ["gcloud", "config", "set", "project" | "core/project" | "compute/zone" as key, value, *_]:
                defaults[key.rpartition("/")[2]] = value
        if line := _create_line(command, defaults):
            (printed if command.words[0] in ("echo", "printf") else real).append(line)
        # A line in quotes, as for `bash -c`, is the last resort too.
        for word in command.words:
            if not (real or printed) and re.match(r"\s*gcloud .*(tpu-vm|queued-resources) create ", word):
                printed += _read_create_lines(Script({}), word.replace(UNKNOWN, ""))
    return real or printed


def _create_lines(text: str, environment: Mapping[str, str]) -> list[_CreateLine]:
    known = {name: [value] for name, value in environment.items()}
    script = Script(known)
    try:
        lines = _read_create_lines(script, text)
        # A function sees the variables that are set below it, by the time that it is called.
        if lines and UNKNOWN in "".join(lines[0].words) and re.search(r"\w *\(\)|\bfunction ", text):
            unset = re.findall(rf"{UNKNOWN}\$\{{?(\w+)", " ".join(lines[0].words))
            later = {name: script.variables[name] for name in unset if name in script.variables}
            lines = _read_create_lines(Script({**known, **later}), text)
    except RecursionError:
        raise unreadable("it is nested too deeply") from None
    if not lines:
        raise BadInput("found no `gcloud compute tpus tpu-vm create` or `queued-resources create` in that text")
    return lines


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value. A word that is no flag comes with an empty one."""
    words = list(words)
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            yield "", word
            continue
        flag, given, value = word.lstrip("-").partition("=")
        flag = flag.replace("_", "-")
        takes_value = flag not in _WITHOUT_VALUE and not flag.startswith("no-")
        if not given and takes_value and words and not words[0].startswith("--"):
            value = words.pop(0)
        yield flag, value


def _pairs(text: str) -> dict[str, str]:
    separator, text = (match[1], match[2]) if (match := re.match(r"(?s)\^(.+?)\^(.*)", text)) else (",", text)
    return {name: value for name, _, value in (pair.partition("=") for pair in text.split(separator) if pair)}


def _disk(text: str) -> dict[str, Any]:
    fields = _pairs(text)
    name = fields.get("source", "").rpartition("/")[2]
    return {"name": name, "mount": f"/mnt/disks/{name}", "read_only": fields.get("mode") == "read-only"}


def _duration(text: str) -> str:
    return f"{text}s" if text.isdigit() else re.sub(r"^p|t", "", text.lower())


_CONVERTED: dict[str, tuple[str, Callable[[str], Any]]] = {
    "labels": ("labels", _pairs),
    "tags": ("tags", lambda text: text.split(",")),
    "scopes": ("scopes", lambda text: text.split(",")),
    "valid-until-duration": ("wait", _duration),
    "max-run-duration": ("max_lifetime", _duration),
}


def _carry(flag: str, value: str, settings: dict[str, Any]) -> str | None:
    """Put a flag into the settings, or say why not."""
    if flag in _IDLE or flag.removeprefix("no-") in _IDLE:
        return None
    if flag.removeprefix("no-") in _SWITCHES and UNKNOWN not in value:
        settings.pop(key := _SWITCHES[flag.removeprefix("no-")], None)
        if not flag.startswith("no-") and value.lower() != "false":
            settings[key] = True
    elif flag == "data-disk" and UNKNOWN not in (disk := _disk(value))["name"] + _pairs(value).get("mode", ""):
        settings.setdefault("disks", []).append(disk)
    elif UNKNOWN in value:
        return f"{value} is not set here"
    elif flag in (*_PLAIN, *_CONVERTED) and not value:
        return "it has no value"
    elif flag in _PLAIN:
        settings[_PLAIN[flag]] = value
    elif flag in _CONVERTED:
        key, converter = _CONVERTED[flag]
        settings[key] = converter(value)
    elif flag == "provisioning-model":
        if value.lower() == "spot":
            settings["spot"] = True
        elif value.lower() != "standard":
            return f"tpuvm cannot ask for {value}"
    else:
        return "tpuvm has nothing quite like it" if flag in _CONSEQUENCES else "tpuvm has no such setting"
    return None


def _carry_metadata(line: _CreateLine, result: Conversion) -> None:
    for flag, value in _flags(line.words):
        if flag == "metadata":
            result.settings.setdefault("metadata", {}).update(_pairs(value.replace(UNKNOWN, "")))
            if UNKNOWN in value:
                result.dropped.append("--metadata: variables that the script does not set are left as written")


def _carry_type(family: str, result: Conversion) -> None:
    family = family.lower().replace("_", "").replace("-", "")
    chip = next((chip for chip in chips().values() if family in (chip.name, chip.family)), None)
    if chip is None:
        result.dropped.append(f"--type: tpuvm does not know {family}")
    elif "topology" not in result.settings:
        result.dropped.append("--type: it needs a --topology")
    else:
        result.settings["type"] = chip.type_name(result.settings["topology"])


def _convert_line(line: _CreateLine) -> Conversion:
    result = Conversion({"queued": True} if line.group == "queued-resources" else {})
    result.settings.update({key: value for key, value in line.defaults.items() if value and UNKNOWN not in value})
    flags = list(_flags(line.words))
    name, *extras = [value for flag, value in flags if not flag and value] or [""]
    if UNKNOWN in name:
        result.dropped.append(f"the name {name}: its variable is not set")
    elif name:
        result.settings["name"] = name.rpartition("/")[2]
    reasons = []
    for flag, value in flags:
        if flag in ("", "metadata") or (flag == "type" and UNKNOWN not in value):
            continue
        if reason := _carry(flag, value, result.settings):
            reasons.append((flag, reason))
    if family := next((value for flag, value in flags if flag == "type" and UNKNOWN not in value), None):
        _carry_type(family, result)

    on_demand = "" if any(result.settings.get(tier) for tier in TIERS) else _ON_DEMAND
    for flag, reason in reasons:
        sets_the_price = flag in ("provisioning-model", "guaranteed", "reservation", "best-effort", *TIERS)
        parts = [reason, _CONSEQUENCES.get(flag, ""), on_demand if sets_the_price or UNKNOWN in flag else ""]
        result.dropped.append(f"--{flag}: {'; '.join(filter(None, parts))}")
    for word in extras:
        reason = "it is not set here, and may hold flags such as --spot" if UNKNOWN in word else "it is not a flag"
        result.dropped.append(f"{word}: {'; '.join(filter(None, [reason, on_demand]))}")
    return result


def convert(script: str) -> Conversion:
    text = _shell_text(script)
    first, *others = _create_lines(text, os.environ)
    result = _convert_line(first)
    # Metadata often holds tokens, which must not pass from this shell's variables into a file that gets committed.
    if any(flag == "metadata" for flag, _ in _flags(first.words)):
        _carry_metadata(_create_lines(text, {})[0], result)
    for name, values in first.other_values.items():
        if values:
            result.dropped.append(f"${name}: the script may also set it to {' or '.join(dict.fromkeys(values))}")
    if others:
        result.dropped.append(f"other create lines ({len(others)}): only the first is used")
    result.dropped = [reason.replace(UNKNOWN, "") for reason in result.dropped]
    return result
