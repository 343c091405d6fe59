"""Find, create and delete slices and their firewall rules. Nothing here opens an SSH session."""
