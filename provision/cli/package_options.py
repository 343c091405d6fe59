"""The flags that choose the packages, which `up` and `lock` share."""

from provision.cli.options import Command, setting

_FLAGS = (
    setting("--requirements", metavar="FILE", help="Your lock, pyproject.toml, setup.py or requirements file."),
    setting("--python", metavar="VERSION", help="The workers' Python, such as 3.12."),
    setting("--extras", "--extra", multiple=True, metavar="NAMES", help="The project's extras to install."),
    setting("--groups", "--group", multiple=True, metavar="NAMES", help="Its dependency groups to install."),
    setting("--omit", multiple=True, metavar="PACKAGES", help="Packages to leave out."),
    setting("--overrides", "--override", multiple=True, metavar="REQUIREMENT", help="Force a package's version."),
    setting("--resolution", metavar="STRATEGY", help="highest, lowest-direct or lowest."),
    setting("--compile-cache", metavar="PLACE", help="gs://..., a shared folder or off: keeps compiled programs."),
)


def package_settings(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command
