"""Settings from a gcloud create line, as people keep them in scripts."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from provision.catalog.accelerators import chips
from provision.errors import BadInput

_PLAIN = {
    "zone": "zone", "project": "project", "accelerator-type": "type", "version": "runtime_version",
    "runtime-version": "runtime_version", "topology": "topology", "network": "network", "subnetwork": "subnetwork",
    "service-account": "service_account", "node-count": "slices", "node-id": "name", "node-prefix": "name",
}  # fmt: skip
_SWITCHES = {"spot": "spot", "preemptible": "preemptible", "reserved": "reserved", "internal-ips": "internal_ips"}
# Flags that take no value, so the word after one may be the name.
_IDLE_SWITCHES = ("quiet", "async", "log-http")
_OTHER_SWITCHES = ("best-effort", "guaranteed", "shielded-secure-boot", "autocheckpoint-enabled")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")


@dataclass
class Conversion:
    settings: dict[str, Any] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # each flag that was not carried over, and why


def _expand(word: str, known: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda m: known.get(m[1] or m[3]) or os.environ.get(m[1] or m[3]) or m[2] or m[0], word)


def _create_line(script: str) -> tuple[str, list[str]]:
    """The group (`tpu-vm` or `queued-resources`) and the words after `create`, with known variables filled in."""
    known: dict[str, str] = {}
    # Pasted lines often lose their backslashes, or keep a space after them.
    joined = re.sub(r"\\[ \t]*\n|\n(?=\s*--)", " ", script.replace("\r\n", "\n").lstrip("\ufeff"))
    lexer = shlex.shlex(joined, posix=True, punctuation_chars=";&|>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        while (word := lexer.get_token()) is not None:
            if word.startswith("#"):
                commands.append([])
                lexer.instream.readline()
            elif word and not word.strip(";&|>\n"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError as error:
        raise BadInput(f"the gcloud line cannot be read: {error}", hint="check its quotes") from error
    for command in commands:
        words = [_expand(word, known) for word in command]
        for at, word in enumerate(words):
            if word in ("tpu-vm", "queued-resources") and words[at + 1 : at + 2] == ["create"]:
                return word, [w for w in words[:at] if w.startswith("--") and "=" in w] + words[at + 2 :]
        known.update(word.partition("=")[::2] for word in words if re.match(r"\w+=", word))
    raise BadInput("found no `gcloud compute tpus tpu-vm create` or `queued-resources create` in that text")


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
    "metadata": ("metadata", _pairs),
    "tags": ("tags", lambda text: text.split(",")),
    "scopes": ("scopes", lambda text: text.split(",")),
    "valid-until-duration": ("wait", _duration),
}


def convert(script: str) -> Conversion:
    group, words = _create_line(script)
    result = Conversion({"queued": True} if group == "queued-resources" else {})
    settings, family = result.settings, None
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            if "$" in word:
                result.dropped.append(f"the name {word}: its variable is not set")
            elif not word.isdigit():  # what is left of `2>&1`
                settings.setdefault("name", word)
            continue
        flag, given, value = word.lstrip("-").partition("=")
        switch = flag in (*_SWITCHES, *_IDLE_SWITCHES, *_OTHER_SWITCHES, "q") or flag.startswith("no-")
        if not given and not switch and words and not words[0].startswith("--"):
            value = words.pop(0)
        if flag in _SWITCHES:
            settings[_SWITCHES[flag]] = True
        elif flag in (*_IDLE_SWITCHES, "q"):
            continue
        elif "$" in value and flag != "metadata":
            result.dropped.append(f"--{flag}: {value} is not set here")
        elif flag in _PLAIN:
            settings[_PLAIN[flag]] = value
        elif flag in _CONVERTED:
            settings[_CONVERTED[flag][0]] = _CONVERTED[flag][1](value)
        elif flag == "data-disk":
            settings.setdefault("disks", []).append(_disk(value))
        elif flag == "type":
            family = value.lower().replace("_", "").replace("-", "")
        elif flag == "provisioning-model" and value.lower() in ("spot", "standard"):
            settings.update({"spot": True} if value.lower() == "spot" else {})
        else:
            result.dropped.append(f"--{flag}: tpuvm has no such setting")
    if chip := next((chip for chip in chips().values() if family in (chip.name, chip.family)), None):
        settings["type"] = chip.type_name(settings.get("topology", ""))
    elif family:
        result.dropped.append(f"--type: tpuvm does not know {family}")
    return result
