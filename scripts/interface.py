"""Print the public interface, a line for each part. tests/interface.txt holds what has been released."""

import dataclasses
import inspect
from collections.abc import Iterator

import click
import yaml
from pydantic import BaseModel

import provision
from provision.cli import tpuvm
from provision.resources import COLLECTION
from provision.spec.definitions import Definition
from provision.spec.load import ALIASES
from provision.spec.model import Disk, Grant, Repo, Spec


def commands(command: click.Command, path: str) -> Iterator[str]:
    yield path
    for option in (one for one in command.params if isinstance(one, click.Option)):
        value = "" if option.is_flag or option.count else " VALUE"
        yield from (f"{path} {flag}{value}" for flag in option.opts)
        yield from (f"{path} {flag}" for flag in option.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            assert inner
            yield from commands(inner, f"{path} {name}")


def settings() -> Iterator[str]:
    yield from (f"config {alias}" for alias in ALIASES)
    models: dict[str, type[BaseModel]] = {
        "config ": Spec,
        "config allow.": Grant,
        "config disks.": Disk,
        "config repos.": Repo,
        "definition ": Definition,
    }
    for prefix, model in models.items():
        yield from (prefix + key for key in model.model_fields)


def roles() -> Iterator[str]:
    for path in COLLECTION.glob("roles/*/meta/argument_specs.yml"):
        options = yaml.safe_load(path.read_text())["argument_specs"]["main"]["options"]
        yield from (f"role {path.parents[1].name} {name}: {option['type']}" for name, option in options.items())


def arguments(name: str, function: object) -> Iterator[str]:
    assert callable(function)
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = f"{place}: " if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}({where}{one.replace(annotation=one.empty)})"


def python() -> Iterator[str]:
    for name in provision.__all__:
        yield f"python {name}"
        thing = getattr(provision, name)
        if dataclasses.is_dataclass(thing):
            yield from (f"python {name}.{field.name}" for field in dataclasses.fields(thing))
        elif inspect.isclass(thing):
            for method, function in inspect.getmembers(thing, inspect.isfunction):
                yield from arguments(f"{name}.{method}", function)
        else:
            yield from arguments(name, thing)


if __name__ == "__main__":
    print("\n".join(sorted({*commands(tpuvm, "tpuvm"), *settings(), *roles(), *python()})))
