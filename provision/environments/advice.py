"""What a user should hear about a lock before a slice is billed."""

from provision.catalog.environments import all_environments
from provision.environments import libtpu
from provision.environments.lockfile import Lock
from provision.environments.requirements import Requirements
from provision.environments.resolution import Resolution
from provision.text import format_list


def warnings(lock: Lock) -> list[str]:
    """Return the warnings that the lock alone shows, so that a colleague who did not make it gets them too."""
    packages = {package.name: package for package in lock.packages}
    found = []
    if built := [f"{one.name} {one.version}" for one in lock.packages if one.source_only]:
        found.append(
            f"Every worker has to build {format_list(built, 8, ', ')} from source, for lack of a wheel for Python "
            f"{lock.environment.python}. That takes billed time, and may need a compiler or headers under `apt`."
        )
    if not set(libtpu.NAMES) & set(packages) and not lock.environment.client_variables:
        for name, alias in (("torch-xla", "pt-2.x"), ("torch-tpu", "torch-tpu"), ("jax", "jax")):
            if name in packages:
                found.append(f"{name} is locked with no libtpu, so it cannot use the TPU. `env: {alias}` adds that.")
                break
    if (library := packages.get("libtpu")) and not library.hashes:
        found.append(
            f"libtpu {library.version} is locked without a hash: the package index does not serve it, and the catalog "
            f"has no hash for Python {lock.environment.python}. `tpuvm lock --upgrade` adds it where an index does."
        )
    return found


def untested_pair(lock: Lock) -> str | None:
    environment = lock.environment
    if (
        environment.name in all_environments()
        or environment.framework == "none"
        or lock.requested.lower().endswith((".yml", ".yaml"))
    ):
        return None
    pair = ", ".join(pin.replace("==", " ") for pin in environment.pins)
    return f"The project's own pin gives {pair}. That pair is not one that tpuvm has tested; `tpuvm envs` lists those."


def tensorflow_warning(framework: str, resolution: Resolution) -> str | None:
    versions = resolution.versions
    name = next((name for name in ("tensorflow", "tf-nightly") if name in versions), None)
    if name is None or framework not in ("jax", "torch_xla", "torch_tpu"):
        return None
    own = {package.name for package in resolution.packages if package.path}
    parents = sorted(resolution.parents().get(name, set()) & set(versions) - own)
    brought = (
        f", which {format_list(parents, 4, ' and ')} bring{'s' if len(parents) == 1 else ''} in," if parents else ""
    )
    replacement = "" if "tensorflow-cpu" in versions else ", and require tensorflow-cpu in its place"
    return (
        f"{name}{brought} loads libtpu when it is imported (TensorBoard and transformers import it), and then "
        f"{framework} cannot have the TPU. Leave it out with `omit: [{name}]` in tpuvm.yaml{replacement}."
    )


def format1_notice(requirements: Requirements, follows_python: bool) -> str | None:
    """What a lock from an earlier release leaves out, though it is still obeyed."""
    project, missed = requirements.project, []
    if requirements.lock_file:
        missed.append(f"the versions in {requirements.lock_file.name}")
    if project and project.is_package:
        missed.append("the project itself")
    if requirements.extras or requirements.groups:
        missed.append("its tpu extra or group")
    if project and (project.local_dependencies() or project.dependency_files()):
        missed.append("changes in its workspace members and dependency files")
    if not follows_python:
        missed.append("its Python version")
    if not missed:
        return None
    return (
        f"tpuvm.lock is from an earlier tpuvm, and is obeyed. `tpuvm lock --upgrade` would take in {', '.join(missed)}."
    )
