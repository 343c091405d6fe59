"""Resolve catalog environments afresh. Run `make test-frameworks` before committing the result."""

import sys
from pathlib import Path

from provision.catalog.environments import all_environments
from provision.environments.lockfile import Lock, write_lock
from provision.environments.requirements import Requirements
from provision.environments.resolver import Resolver
from provision.resources import ENVIRONMENTS

for name in sys.argv[1:] or all_environments():
    environment = all_environments()[name]
    packages = Resolver(Requirements(Path.cwd()), use_catalog=False).resolve(environment, [])
    write_lock(ENVIRONMENTS / f"{name}.lock", Lock(name, "catalog", environment, packages))
    print(f"{name}: {len(packages)} packages")
