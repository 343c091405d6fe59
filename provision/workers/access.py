"""What it takes to reach a slice's workers."""

from typing import TYPE_CHECKING, Protocol

from provision.clock import Clock
from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.context.ref import SliceRef
from provision.events import Events
from provision.ssh.fleet import Fleet
from provision.ssh.routes import Route

if TYPE_CHECKING:
    from provision.spec.model import Spec


class SliceAccess(Protocol):
    """A protocol and not a value, since `spec`, `cloud` and `owner` are slow to load and a known route needs none."""

    @property
    def ref(self) -> SliceRef: ...

    @property
    def cloud_config(self) -> CloudConfig: ...

    @property
    def events(self) -> Events: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def spec(self) -> "Spec": ...

    @property
    def cloud(self) -> Cloud: ...

    @property
    def owner(self) -> str: ...

    def check_name(self) -> None: ...

    def known_route(self) -> Route | None: ...

    def with_events(self, events: Events) -> "SliceAccess": ...


def fleet_of(access: SliceAccess, route: Route) -> Fleet:
    return Fleet(access.ref.name, route, access.cloud_config.child_env())
