"""Inventories in which users' text stays text."""

from typing import Any

import yaml


class Literal(dict[str, Any]):
    """Variables whose text Ansible must never treat as a template."""


class _Dumper(yaml.SafeDumper):
    def represent_literal(self, variables: Literal) -> yaml.Node:
        return self.represent_mapping("!unsafe", variables)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(Literal, _Dumper.represent_literal)


def render(hosts: dict[str, dict[str, Any]], shared: dict[str, Any]) -> str:
    group = {
        "hosts": {name: Literal(variables) for name, variables in hosts.items()},
        "vars": Literal({"ansible_python_interpreter": "python3", **shared}),
    }
    return yaml.dump({"all": {"children": {"workers": group}}}, Dumper=_Dumper)
