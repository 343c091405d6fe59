"""The settings that `sync` needs, in a form that can be kept and read back without the schema."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SyncSettings:
    workdir: Path | None = None
    env_file: Path | None = None
    secrets: list[str] = field(default_factory=list)
    credentials: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)  # inside the worker's home: on this machine
    repos: list[str] = field(default_factory=list)  # their addresses
    requirements: Path | None = None
    from_project: list[str] = field(default_factory=list)  # the keys that the project's config, and not the user, set

    def dumps(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    @classmethod
    def loads(cls, text: str) -> "SyncSettings":
        stored = json.loads(text)
        paths = {key: Path(stored[key]) for key in ("workdir", "env_file", "requirements") if stored[key]}
        return cls(**{**stored, **paths, "files": {name: Path(path) for name, path in stored["files"].items()}})
