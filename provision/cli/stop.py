from provision.cli.power import power_command
from provision.operations.power import stop

command = power_command(stop, "Stop a one-host slice. Its disk stays, and it is not billed.")
