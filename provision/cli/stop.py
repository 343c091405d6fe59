from provision.cli.power import power_command
from provision.cloud.group import Group
from provision.context.context import Context
from provision.controller import recoveries
from provision.operations import power


def stop(ctx: Context, shared: bool) -> Group:
    group = power.stop(ctx, shared)
    recoveries.end_after_stop(ctx)
    return group


command = power_command(stop, "Stop a one-host slice. Its disk stays, and it is not billed.")
