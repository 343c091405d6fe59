"""What a command is about: a name, its config, and the cloud and project that it is bound to."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provision.clock import SYSTEM_CLOCK, Clock
from provision.cloud.client import Cloud
from provision.context.ref import SliceRef
from provision.errors import BadInput
from provision.events import Events
from provision.filesync import checkouts
from provision.spec import locate, names
from provision.spec.locate import Config
from provision.spec.sync_settings import SyncSettings
from provision.ssh import routes
from provision.ssh.routes import Route
from provision.state import bindings, home
from provision.state.bindings import Binding

if TYPE_CHECKING:
    from provision.spec.model import Spec

_NEVER_REMEMBERED = ("name", "project", "wait", "workdir")


@dataclass
class Target:
    name: str
    local: bool
    named: bool = True  # the name was on the command line
    flags: dict[str, Any] = field(default_factory=dict)
    config: Config | None = None
    binding: Binding | None = None  # only one that is for this cloud and project
    displaced: Binding | None = None  # one that is not
    events: Events = field(default_factory=Events)
    yes: bool = False  # the user accepts what would be asked

    clock: Clock = SYSTEM_CLOCK
    is_frozen: bool = False  # its settings are those of an earlier time

    @classmethod
    def locate(
        cls, name: str | None, config: Path | None, flags: dict[str, Any], local: bool, events: Events
    ) -> "Target":
        found = locate.find_config(config)
        chosen = locate.choose_name(name, found)
        binding = None
        with contextlib.suppress(BadInput):  # reported later, with the other faults
            binding = bindings.load(names.check_name(chosen))
        project = flags.get("project", "").lower()
        if binding is None or (local and not binding.local) or project not in ("", binding.project):
            return cls(chosen, local, name is not None, flags, found, None, binding, events)
        if found is None and binding.config and Path(binding.config).exists():
            found = Config.read(Path(binding.config))
        return cls(chosen, binding.local, name is not None, flags, found, binding, None, events)

    @classmethod
    def locate_despite_config(
        cls, name: str | None, config: Path | None, flags: dict[str, Any], local: bool, events: Events
    ) -> "Target":
        """A half-edited config must not keep a bill running, where the name's binding says all that is needed."""
        try:
            target = cls.locate(name, config, flags, local, events)
            dataclasses.replace(target).load_spec()  # on a copy: the local cloud's settings are yet to come
        except BadInput as fault:
            target = cls.locate(name, Path(os.devnull), flags, local, events)
            if name is None or target.binding is None:
                raise
            target.load_spec()
            events.warning(f"Going on without the config. {fault.message}")
        return target

    def frozen(self, spec: "Spec", events: Events) -> "Target":
        """With these settings for good, whatever the files say now."""
        target = dataclasses.replace(self, flags={}, config=None, events=events, is_frozen=True)
        target.__dict__["spec"] = spec
        return target

    def _remembered(self) -> dict[str, Any]:
        remembered = dict(self.binding.flags) if self.binding else {}
        if "env" in self.flags or "requirements" in self.flags:
            remembered.pop("image", None)
        if "type" in self.flags:
            remembered = {key: value for key, value in remembered.items() if key not in ("topology", "runtime_version")}
        return remembered

    def load_spec(self, cross_check: "Callable[[Spec], list[str]]" = lambda spec: []) -> "Spec":
        from provision.spec.load import Sources, load

        sources = Sources({**self.flags, "name": self.name}, self.config, home.user_config(), self._remembered())
        spec = load(sources, lambda spec: cross_check(self._completed(spec)))
        self.__dict__["spec"] = self._completed(spec)
        return self.spec

    def _completed(self, spec: "Spec") -> "Spec":
        project = self.binding.project if self.binding else spec.project
        return spec.replace(workdir=spec.workdir or self.default_workdir(), project=project)

    def default_workdir(self) -> Path | None:
        if self.config:
            return locate.git_root(self.config.path.parent) or self.last_workdir
        return checkouts.enclosing(Path.cwd(), self.last_workdir) or self.last_workdir

    def remember_checkout(self) -> None:
        """Before the binding's workdir changes, since the first release kept no other record of what was synced."""
        if self.last_workdir and not checkouts.synced(self.name):
            checkouts.remember(self.name, [os.path.realpath(self.last_workdir)])

    @property
    def last_workdir(self) -> Path | None:
        return Path(self.binding.workdir) if self.binding and self.binding.workdir else None

    def from_project(self, key: str) -> bool:
        """Whether the project's config sets this, which its user may never have read."""
        overridden = key in self.flags or os.environ.get(f"TPUVM_{key.upper()}")
        return self.config is not None and key in self.config.values and not overridden

    def supplies(self, spec: "Spec | None" = None) -> SyncSettings:
        keys = [field.name for field in dataclasses.fields(SyncSettings) if self.from_project(field.name)]
        return dataclasses.replace((spec or self.spec).supplies, from_project=keys)

    @functools.cached_property
    def spec(self) -> "Spec":
        return self.load_spec()

    @functools.cached_property
    def cloud(self) -> Cloud:
        return Cloud(self.spec.project)

    @property
    def ref(self) -> SliceRef:
        bound_zone = self.binding.zone if self.binding else None
        return SliceRef(self.name, self.local, self.named, tuple(self.given_zones), bound_zone)

    @property
    def owner(self) -> str:
        """Who owns the slices that this command creates, as a label's value."""
        owner = self.spec.owner or self.cloud.caller.account or names.local_user()
        return re.sub(r"[^a-z0-9_-]", "_", owner.lower())[:63]

    @property
    def title(self) -> str:
        return f"{self.name!r} (local)" if self.local else repr(self.name)

    @property
    def typed(self) -> str:
        """The name for a suggested command. Until it is bound, that command would go to Google without the flag."""
        return f"{self.name} --local" if self.local and self.binding is None else self.name

    @property
    def lock_path(self) -> Path:
        return self.config.path.with_name("tpuvm.lock") if self.config else home.path("slices", self.name, "tpuvm.lock")

    @property
    def given_zones(self) -> list[str]:
        """Those on this command line."""
        return self.spec.zones if "zones" in self.flags else []

    def place(self, zone: str) -> str:
        project = self.binding.project if self.binding else self.cloud.project
        return f"{'local' if self.local else 'google'}/{project}/{zone}"

    def known_route(self) -> Route | None:
        """The route last used, if it leads where the name is bound and the flags point."""
        route = routes.load(self.name) if self.binding else None
        if not self.binding or not route or self.binding.zone not in (self.given_zones or [self.binding.zone]):
            return None
        return route if route.place == self.place(self.binding.zone) else None

    def bind(self, zone: str, **changes: Any) -> None:
        """Remember where to look. Done before a slice is asked for, since we may die during the call."""
        self.remember_checkout()
        if self.is_frozen and (binding := bindings.load(self.name)):
            self.binding = dataclasses.replace(binding, zone=zone, **changes)
            return bindings.save(self.binding)
        from provision.catalog.accelerators import TIERS
        from provision.spec.load import storable

        keys = {*self._remembered(), *self.flags}
        keys |= set(TIERS) if keys & set(TIERS) else set()
        flags = {
            **self._remembered(),
            **storable(self.spec, [key for key in keys if key in self.flags or key in TIERS]),
        }
        if "variables" in self.flags:  # without those that came from the config
            flags["variables"] = {**self._remembered().get("variables", {}), **self.flags["variables"]}
        if "labels" in self.flags:
            flags["labels"] = self.flags["labels"]
        binding = Binding(
            name=self.name,
            local=self.local,
            project=self.cloud.project,
            zone=zone,
            config=str(self.config.path) if self.config else None,
            workdir=str(self.spec.workdir) if self.spec.workdir else None,
            flags={key: value for key, value in flags.items() if key not in _NEVER_REMEMBERED},
            client_variables=self.binding.client_variables if self.binding else None,
        )
        self.binding = dataclasses.replace(binding, **changes)
        bindings.save(self.binding)


Opener = Callable[[str | None], Target]  # from a name, if one was given
