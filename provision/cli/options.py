"""The flags that verbs share, and the target that they add up to."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from provision.errors import BadInput, TpuvmError
from provision.state import home

if TYPE_CHECKING:
    from provision.lifecycle.target import Target
    from provision.localcloud.control import LocalCloud

Command = Callable[..., Any]
_ENDPOINT = "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"

name_argument = click.argument("name", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Accept what would be asked.")
shared_option = click.option("--shared", is_flag=True, help="Act on a colleague's slice. Needs its NAME.")


def leading_name(rest: str) -> Callable[[Command], Command]:
    """An optional NAME before other arguments, which reach the command as `words`."""

    def split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
        most = len(rest.split())
        if not most <= len(given) <= most + 1:
            raise click.UsageError(f"Expected [NAME] {rest}.")
        context.params["name"] = given[0] if len(given) > most else None
        return given[-most:]

    return click.argument("words", nargs=-1, metavar=f"[NAME] {rest}", callback=split)


def setting(*flags: str, help: str, **details: Any) -> Callable[[Command], Command]:
    """A flag for a key of tpuvm.yaml. It reaches the command within the target, not as an argument."""
    key = details.pop("key", flags[0].partition("/")[0].removeprefix("--").replace("-", "_"))
    return click.option(*flags, f"setting_{key}", default=None, help=help, **details)


def with_target(start_local: bool = True, despite_config: bool = False) -> Callable[[Command], Command]:
    """Hand the command its target, in place of NAME, the shared flags and the settings."""

    def decorate(command: Command) -> Command:
        @click.option("--local", is_flag=True, help="Use the local cloud, starting it if need be.")
        @setting("--project", metavar="ID", help="Google Cloud project.")
        @setting("--zone", key="zones", multiple=True, metavar="ZONE", help="Zone. Repeat it, or use commas.")
        @click.option("-c", "--config", type=Path, help="Config file. Default: the nearest tpuvm.yaml.")
        @click.option("-v", "--verbose", count=True, help="Show Ansible's output too.")
        @functools.wraps(command)
        def wrapper(local: bool, config: Path | None, verbose: int, name: str | None = None, **arguments: Any) -> Any:
            from provision.cli.progress import for_stderr
            from provision.lifecycle.target import Target

            given = {key: arguments.pop(key) for key in list(arguments) if key.startswith("setting_")}
            flags = {key.removeprefix("setting_"): value for key, value in given.items() if value not in (None, ())}
            yes = arguments.pop("yes", False)
            exported = _points_at_local_cloud()
            locate = Target.locate_despite_config if despite_config else Target.locate
            target = locate(name, config, flags, local or exported, for_stderr(verbose > 0))
            target.yes = yes
            if exported and not local and target.displaced and not target.displaced.local and "project" not in flags:
                raise BadInput(
                    f"{target.name!r} is bound to the project {target.displaced.project}, and this shell points at "
                    "the local cloud",
                    hint="open a shell without `tpuvm local env`, or add --local if you mean the local cloud",
                )
            if target.local and start_local:
                _point_at(local_cloud())
            return command(target, **arguments)

        return wrapper

    return decorate


def _points_at_local_cloud() -> bool:
    if _ENDPOINT not in os.environ:
        return False
    from provision.localcloud import control

    running = control.find(home.path("local"))
    return running is not None and os.environ[_ENDPOINT] == running.url


def local_cloud() -> "LocalCloud":
    from provision.localcloud import control

    try:
        return control.start(home.folder("local"))
    except control.LocalCloudError as error:
        raise TpuvmError(str(error)) from error


def _point_at(cloud: "LocalCloud") -> None:
    os.environ.update(cloud.settings())
    os.environ.setdefault("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", cloud.url)  # so not even a bucket is Google's
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1"]))


def next_command(target: "Target", verb: str) -> str:
    return f"tpuvm {verb} {target.name}" if target.named else f"tpuvm {verb}"
