"""Turn what uv printed when it failed into an error of a few lines."""

import re

from provision.errors import BadInput, TpuvmError


class Unsatisfiable(BadInput):
    """No set of versions meets the requirements; the message is uv's reasoning."""


class NotOnIndex(BadInput):
    """An index refuses a package, or lacks it. No change to other requirements would help."""

    def __init__(self, package: str, message: str, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.package = package


def classify(printed: str) -> TpuvmError:
    reason = printed.strip().removeprefix("error: ")
    if "No solution found" in reason:
        return _no_solution(" ".join(reason.split()))
    if re.search(r"Failed to fetch|Request failed|error sending request", reason):
        return TpuvmError(f"a package index did not answer: {reason}", hint="check the network, and try again")
    return BadInput(f"the requirements cannot be locked: {reason}")


def _no_solution(reason: str) -> BadInput:
    if absent := re.search(r"([\w.-]+)(?:\[\S*\])? was not found in the (?:package registry|provided package)", reason):
        package = absent[1]
        if refusal := re.search(r"index(?: URL)? \((\S+)\) (?:returned a|could not be queried).*?(40[13] \w+)", reason):
            return NotOnIndex(
                package,
                f"the package index {refusal[1]} refuses {package} ({refusal[2]})",
                f"check your credentials for it, or ask its administrator to allow {package}",
            )
        return NotOnIndex(
            package, f"the package index has no {package}", "check its name, or add the index that has it"
        )
    return Unsatisfiable(reason[max(reason.find("Because"), 0) :])
