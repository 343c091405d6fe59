"""How our slices and rules are marked, so that they can be found again with no local state."""

import hashlib
import re
from dataclasses import dataclass

from provision.cloud.group import MANAGED, OWNER_LABEL
from provision.cloud.model import Rule

_DESCRIPTION = (
    "Made by tpuvm for the slice {name} of {owner} in projects/{project}/zones/{zone}. `tpuvm down` removes it."
)
_DESCRIBED = re.compile(r"Made by tpuvm for the slice (\S+) of (\S*) in projects/([^/]+)/zones/([\w-]+)\.")


@dataclass(frozen=True)
class Identity:
    project: str
    zone: str
    name: str
    owner: str = ""

    @property
    def tag(self) -> str:
        digest = hashlib.sha256(f"{self.project}/{self.zone}/{self.name}".encode()).hexdigest()[:10]
        return f"tpuvm-{self.name[:30].rstrip('-')}-{digest}"

    @property
    def labels(self) -> dict[str, str]:
        return {**MANAGED, OWNER_LABEL: self.owner}

    @property
    def description(self) -> str:
        return _DESCRIPTION.format(name=self.name, owner=self.owner, project=self.project, zone=self.zone)

    def rule_name(self, purpose: str) -> str:
        return f"{self.tag}-{purpose}"

    @classmethod
    def of_rule(cls, rule: Rule) -> "Identity | None":
        """Whose rule this is, if both its name and its description say that it is ours."""
        if match := _DESCRIBED.match(rule.description):
            identity = cls(match[3], match[4], match[1], match[2])
            if rule.name.startswith(identity.rule_name("")):
                return identity
        return None
