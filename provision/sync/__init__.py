"""Code and secrets, from the laptop to every worker."""
