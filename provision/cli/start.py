from provision.cli.power import power_command
from provision.operations.power import start

command = power_command(start, "Start a stopped slice, and wait for SSH.")
