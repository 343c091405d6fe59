"""`--each`: from lists of values to one set of variables for each job."""

import itertools
import math
from collections.abc import Iterable, Mapping

from provision.errors import BadInput, shown
from provision.spec.names import check_variable_name

MAX_JOBS = 1000
_RESERVED_PREFIX = "TPUVM_"


def parse_each(flags: Iterable[str]) -> dict[str, list[str]]:
    each: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, values = flag.partition("=")
        if not equals:
            raise BadInput(f"--each takes VAR=a,b, not {shown(flag)}")
        if name in each:
            raise BadInput(f"--each names {shown(name)} twice", hint="give all of its values at once: VAR=a,b")
        each[name] = values.split(",")
    return each


def combinations(each: Mapping[str, list[str]], taken: Iterable[str] = ()) -> list[dict[str, str]]:
    """The last variable changes fastest. `taken` are the variables that get their value in another way."""
    for name, values in each.items():
        check_variable_name(name)
        if name.startswith(_RESERVED_PREFIX):
            raise BadInput(f"--each cannot set {name}: names that start with {_RESERVED_PREFIX} are tpuvm's own")
        if name in taken:
            raise BadInput(f"--each cannot set {name}, which is also a secret or given with --var")
        if not values or "" in values:
            raise BadInput(f"--each {name} has an empty value", hint=f"write it as {name}=a,b")
        if any("\0" in value for value in values):
            raise BadInput(f"--each {name} has a value with a NUL character, which no variable can hold")
    total = math.prod(len(values) for values in each.values())
    if total > MAX_JOBS:
        size = f"{total:,}" if total < 10**12 else "over a trillion"
        raise BadInput(f"--each makes {size} jobs, and the limit is {MAX_JOBS:,}", hint="sweep over fewer values")
    return [dict(zip(each, values, strict=True)) for values in itertools.product(*each.values())]
