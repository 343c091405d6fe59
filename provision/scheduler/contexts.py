"""The contexts in which the controller works. They come from the queue's folder, and from no config."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.cloud.group import Group
from provision.context.context import Context
from provision.context.settings import Settings
from provision.events import Events
from provision.scheduler.folder import Header
from provision.scheduler.setup_limit import SetupLimit
from provision.slices import queue_labels
from provision.spec.model import Spec
from provision.state import bindings

_PRINTING = threading.Lock()


class LogEvents(Events):
    """Prints each event as a line of the controller's log."""

    def notice(self, text: str) -> None:
        with _PRINTING:
            print(time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime()), ascii(text)[1:-1], flush=True)

    def warning(self, text: str) -> None:
        self.notice(f"Warning: {text}")


class SliceEvents(Events):
    """Passes on one slice's events under its name, and tells its thread of warnings. Each phase runs in `in_phase`."""

    def __init__(
        self,
        name: str,
        events: Events,
        in_phase: Callable[[str], AbstractContextManager[None]],
        on_warning: Callable[[str], None],
    ) -> None:
        self._name, self._events = name, events
        self._in_phase, self._on_warning = in_phase, on_warning

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        with self._in_phase(title):
            self.notice(title)
            yield

    def notice(self, text: str) -> None:
        self._events.notice(f"{self._name}: {text}")

    def warning(self, text: str) -> None:
        self._events.warning(f"{self._name}: {text}")
        self._on_warning(text)


class Contexts:
    """They share one `Cloud`, whose clients are large, and whose credentials can be renewed but not loaded again."""

    def __init__(self, header: Header, cloud_config: CloudConfig) -> None:
        self._header = header
        self._cloud_config = cloud_config
        self.cloud = Cloud(header.project, cloud_config)
        self.setup_limit = SetupLimit()

    def is_ours(self, group: Group) -> bool:
        return group.first.labels.get(queue_labels.ID_LABEL) == self._header.id and group.owner == self._header.owner

    def spec_for(self, name: str, spec: Spec) -> Spec:
        labels = {queue_labels.NAME_LABEL: self._header.name, queue_labels.ID_LABEL: self._header.id}
        return spec.replace(name=name, labels={**spec.labels, **labels})

    def open(self, spec: Spec, events: Events) -> Context:
        binding = bindings.load(spec.name)
        settings = Settings(spec.name, self._cloud_config.variables, binding=binding, snapshot=spec)
        ctx = Context(settings, self._cloud_config, events, yes=True)  # `submit` asked all that there is to ask.
        ctx.cloud = self.cloud
        return ctx
