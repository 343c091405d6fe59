import click

from provision.cli.options import json_option, name_argument, setting, with_context, yes_option
from provision.cli.output.console import show, show_json
from provision.cli.package_options import package_settings
from provision.context.context import Context
from provision.environments.locker import differences
from provision.errors import BadInput, TpuvmError, refuse
from provision.operations import unused_files
from provision.operations.lock import ResolvedLock, fresh_lock, resolve
from provision.spec.cross_checks import fit_problems
from provision.text import count


@click.command("lock", epilog="Example: tpuvm lock --upgrade")
@name_argument
@setting("--type", "--accelerator-type", metavar="TYPE", help="The type that the environment has to suit.")
@setting("--env", metavar="ENV", help="Environment, such as pt-2.x.")
@package_settings
@click.option("--upgrade", is_flag=True, help="Forget the old lock, and take the newest that fits.")
@yes_option
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the lock is missing or stale.")
@json_option
@with_context(start_local=False)
def command(ctx: Context, upgrade: bool, check: bool, as_json: bool) -> None:
    """Resolve the environment and your requirements for the workers, and write tpuvm.lock."""
    if upgrade and check:
        raise BadInput("--upgrade and --check exclude each other")
    unused_files.warn(ctx)
    if check:
        if (fresh := fresh_lock(ctx)) is None:
            state = (
                "stale: the environment or the requirements have changed"
                if ctx.settings.lock_path.exists()
                else "missing"
            )
            raise TpuvmError(f"{ctx.settings.lock_path} is {state}", hint="run `tpuvm lock`, and commit it")
        resolved = ResolvedLock(ctx.settings.lock_path, fresh, fresh)
    else:
        resolved = resolve(ctx, ctx.spec.accelerator, upgrade)
    lock = resolved.lock
    if accelerator := ctx.spec.accelerator:
        refuse(fit_problems(accelerator, lock.environment, None))
    resolved.write()
    moved = differences(resolved.old, lock)
    if as_json:
        data = {"path": str(resolved.path), "env": lock.environment.name, "digest": lock.digest}
        return show_json({**data, "packages": len(lock.packages), "changes": moved})
    contents = f"{lock.environment.name} with {count(len(lock.packages), 'package')}"
    show(f"Wrote {resolved.path}: {contents}." if resolved.changed else f"{resolved.path} is up to date: {contents}.")
    for line in moved if resolved.old else ():
        show(f"  {line}")
