"""Start, follow and end commands on workers."""
