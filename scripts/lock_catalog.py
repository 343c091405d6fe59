"""Resolve catalog environments afresh. Run `make test-frameworks` before committing the result."""

import argparse
import tempfile
from pathlib import Path

from provision.catalog.environments import all_environments
from provision.environments.lockfile import Lock, write_lock
from provision.environments.requirements import Requirements
from provision.environments.resolver import Resolver
from provision.environments.uv_tool import Uv
from provision.resources import ENVIRONMENTS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="Default: all of them.")
parser.add_argument("--known-libtpu", action="store_true", help="Take libtpu's hashes from the catalog's other locks.")
arguments = parser.parse_args()

for name in arguments.names or all_environments():
    environment = all_environments()[name]
    with tempfile.TemporaryDirectory() as scratch:
        resolver = Resolver(Uv(Path(scratch)), Requirements(Path(scratch)), use_catalog=arguments.known_libtpu)
        packages = resolver.resolve(environment, []).packages
    write_lock(ENVIRONMENTS / f"{name}.lock", Lock(name, "catalog", environment, packages))
    print(f"{name}: {len(packages)} packages")
