import shlex
import sys
from pathlib import Path

import click

from provision.cli.options import Command, name_argument, setting, with_context, yes_option
from provision.cli.output.console import say, show, show_text
from provision.cli.package_options import package_settings
from provision.context.context import Context


@click.group("export", epilog="Example: tpuvm export script > startup.sh")
def command() -> None:
    """Write the config's machine as a startup script, or its environment as a Dockerfile."""


def _machine_settings(verb: Command) -> Command:
    kind = setting("--type", "--accelerator-type", metavar="TYPE", help="Accelerator type, such as v3-8.")
    environment = setting("--env", metavar="ENV", help="Environment, such as pt-2.x, jax or tf-2.x.")
    workdir = setting("--workdir", metavar="FOLDER", help="The folder with the code.")
    return kind(environment(package_settings(workdir(verb))))


@command.command("script", epilog="Example: tpuvm export script --user ada > startup.sh")
@name_argument
@setting("--user", key="ssh_user", metavar="LOGIN", help="The login that gets the machine. Default: that of `up`.")
@setting("--image", metavar="IMAGE", help="Restore this image in place of installing.")
@setting("--backend", metavar="API", help="tpu-api or compute-engine. Default: the type decides.")
@_machine_settings
@yes_option
@with_context()
def script(ctx: Context) -> None:
    """Print a script that makes a fresh host into the config's machine, for gcloud, Terraform, Packer or cloud-init."""
    from provision.operations.export import boot_script

    exported = boot_script(ctx)
    sys.stdout.write(exported.text)
    say("\n  - ".join([f"For the login {exported.login}, the script will:", *exported.does]))
    if exported.left:
        say("\n  - ".join(["It leaves to the first `tpuvm up --adopt`:", *exported.left]))
    if sys.stdout.isatty():
        say("to keep the script, add `> startup.sh` to this command", "Next:", "cyan")


@command.command("dockerfile", epilog="Example: tpuvm export dockerfile build/tpu")
@click.argument("folder", type=Path, default="tpuvm-context")
@_machine_settings
@yes_option
@with_context(start_local=False)
def dockerfile(ctx: Context, folder: Path) -> None:
    """Write a build context with the locked environment and the code into FOLDER, by default tpuvm-context."""
    from provision.operations.export import build_context

    left, secrets = build_context(ctx, folder)
    if left:
        say("\n  - ".join(["The container does not get:", *left]))
    flags = [word for name in secrets for word in ("--secret", f"id={name},env={name}")]
    show_text(f"Wrote {folder}. Build it with:")
    show(shlex.join(["docker", "build", "--platform", "linux/amd64", "-t", ctx.name, *flags, str(folder)]))
