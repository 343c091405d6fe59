"""`idle_timeout` and `max_lifetime`. They live in the slice's startup script, so they hold with no laptop."""

import base64
import dataclasses
import json
import re
import time
from dataclasses import dataclass, field

from provision.cloud.model import Slice
from provision.resources import render
from provision.ssh import bootstrap
from provision.text import format_duration

_KEY = "startup-script"
_MODULES = (
    "__init__",
    "activity",
    "chips",
    "files",
    "google",
    "locks",
    "logins",
    "own_slice",
    "processes",
    "warden",
    "watchdog_service",
    "wire",
)


@dataclass(frozen=True)
class Deadlines:
    idle_timeout: float = 0
    max_lifetime: float = 0
    since: float | None = None  # when the lifetime began; none: when the slice was made
    nodes: list[str] = field(default_factory=list)  # in full
    roots_count: bool = True  # as holders of chips, which on a TensorFlow pod they always are

    def __bool__(self) -> bool:
        return bool(self.idle_timeout or self.max_lifetime)

    @classmethod
    def of(cls, found: Slice) -> "Deadlines":
        match = re.search(r"(?m)^# tpuvm-deadlines (.*)", found.metadata.get(_KEY, ""))
        try:
            stored = json.loads(match[1]) if match else {}
            return cls(**{one.name: stored[one.name] for one in dataclasses.fields(cls) if one.name in stored})
        except (ValueError, TypeError):
            return cls()

    @classmethod
    def anchored(cls, found: Slice) -> "Deadlines":
        """Its own, with the lifetime's start fixed, so that a successor gets only what is left of it."""
        stored = cls.of(found)
        return dataclasses.replace(stored, since=stored.since or (found.created.timestamp() if found.created else None))

    @property
    def end(self) -> float | None:
        return self.since + self.max_lifetime if self.since and self.max_lifetime else None

    def on(self, project: str, zone: str, nodes: list[str]) -> "Deadlines":
        return dataclasses.replace(self, nodes=[f"projects/{project}/locations/{zone}/nodes/{name}" for name in nodes])

    def replacing(self, old: "Deadlines") -> "Deadlines":
        """For a slice that is running: a new lifetime starts now, so that it never ends the slice at once."""
        return dataclasses.replace(self, since=old.since if old.max_lifetime == self.max_lifetime else time.time())

    def script(self, theirs: str = "") -> str:
        code = base64.b64encode(bootstrap.packed(f"tpuvm_agent/{name}.py" for name in _MODULES)).decode()
        settings = json.dumps(dataclasses.asdict(self))
        return render("startup.sh.j2", settings=settings, code=code, theirs=base64.b64encode(theirs.encode()).decode())

    def within(self, metadata: dict[str, str]) -> dict[str, str]:
        """The metadata with these deadlines. The user's own startup script still runs, after ours."""
        theirs = metadata.get(_KEY, "")
        if "\n# tpuvm-deadlines " in theirs:
            packed = re.search(r"# tpuvm-yours\n.* echo (\S+) ", theirs)
            theirs = base64.b64decode(packed[1]).decode() if packed else ""
        others = {key: value for key, value in metadata.items() if key != _KEY}
        return {**others, _KEY: script} if (script := self.script(theirs) if self else theirs) else others

    def words(self) -> str:
        idle = [f"after {format_duration(self.idle_timeout)} idle"] if self.idle_timeout else []
        left = self.max_lifetime - round(time.time() - (self.since or time.time()))
        return " or ".join([*idle, *([f"in {format_duration(max(left, 0))}"] if self.max_lifetime else [])])
