---
argument_specs:
  main:
    short_description: Run a shell command with the environment active, once for each command and environment.
    options:
      setup_command:
        type: str
        description: The command, for bash. It stops at the first line that fails.
      setup_workdir:
        type: str
        description: The folder, inside the home, to run it in.
